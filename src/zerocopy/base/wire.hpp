// The formats that ranks exchange. A change to any layout needs a new `protocol_version`.
#pragma once

#include <bit>

#include "zerocopy/base/common.hpp"

namespace urnic::zerocopy::detail {

static_assert(std::endian::native == std::endian::little, "messages are little-endian structs");

inline constexpr uint32_t protocol_version = 2;
inline constexpr uint32_t protocol_magic = 0x637a7275;

inline constexpr size_t max_eager_bytes = 64 << 10;
inline constexpr size_t max_message_bytes = 2 << 20;
// The most that one request can name.
inline constexpr size_t max_extents = 65536;

struct RailInfo {
  std::array<std::byte, 28> listener;  // A sockaddr_in or a sockaddr_in6.
  uint32_t cookie_rkey;
  uint64_t cookie_address;
};

// What each rank publishes to all others during bootstrap.
struct RankInfo {
  uint32_t version;
  int32_t pid;
  uint64_t host;
  uint64_t process;
  uint64_t window_bytes;
  // A random word. Peers read it to test cross-memory attach, and as a keepalive.
  uint64_t cookie;
  uint64_t rail_count;
  std::array<RailInfo, max_rails> rails;
};

// The private data of a connection request.
struct PrivateData {
  uint64_t job;
  uint32_t magic;
  Rank rank;
};

enum class Type : uint8_t {
  // Link and Network handle these themselves.
  credit,
  fin,
  bundle,
  hello,
  replay_from,
  replay_ack,
  // These and all later ones are numbered, so that they can be sent again on another rail.
  rail_lost,
  window,
  // Quiescence detection does not count these, or the ones above.
  quiescence_up,
  quiescence_down,
  // Quiescence detection counts all the rest.
  barrier_up,
  barrier_down,
  eager,
  rendezvous,
  cancel_message,
  collective_eager,
  collective_rendezvous,
  collective_cancel,
  collective_failed,
  call,
  call_result,
  cancel_call,
  lookup,
  reverse,
  atomic,
  response,
  grant,
  revoke,
  revoked,
  cancel_loan,
  loan_ended,
  broadcast_offer,
  broadcast_more,
  broadcast_fetched,
  broadcast_ack,
  count,
};

// A message that makes its receiver hold memory travels in a lane with a window. Responses need no
// window, so they never wait behind requests.
enum class Lane : uint8_t { tagged, collectives, calls, requests, unlimited };
inline constexpr size_t lane_count = 5;

constexpr Lane lane_of(Type type) {
  switch (type) {
    case Type::eager:
    case Type::rendezvous: return Lane::tagged;
    case Type::collective_eager:
    case Type::collective_rendezvous: return Lane::collectives;
    case Type::call: return Lane::calls;
    case Type::lookup:
    case Type::reverse:
    case Type::atomic: return Lane::requests;
    default: return Lane::unlimited;
  }
}

// Starts every SEND. A message that is longer than one receive buffer continues in the next SEND.
struct FrameHeader {
  uint16_t credits;
  Type type;
  uint8_t continues;
};

// Short messages that wait for a credit share one SEND. Each is behind such a header there.
struct BundledHeader {
  Type type;
  uint8_t size;
};
inline constexpr size_t max_bundled_bytes = UINT8_MAX;

// Thrown on a message that no correct peer sends. It ends the connection.
struct Malformed {};

// A small enumeration in a field wide enough to leave no padding. It is checked when it is read.
template <typename Enum, Enum last>
struct Field {
  Field() = default;
  Field(Enum value) : number(static_cast<uint32_t>(value)) {}
  operator Enum() const {
    if (number > static_cast<uint32_t>(last)) throw Malformed{};
    return static_cast<Enum>(number);
  }
  uint32_t number = 0;
};
using StatusField = Field<Status, Status::closed>;
using ModeField = Field<Mode, Mode::network>;

// An owner's permission to transfer bytes. The address is never dereferenced: the adapter checks it
// against the rkey, the kernel only reads through it, and within a process the id is looked up.
struct Grant {
  enum Flag : uint32_t { readable = 1, writable = 2, has_rkey = 4, once = 8 };

  bool has(Flag flag) const { return (flags & flag) != 0; }
  bool allows(Direction direction) const {
    return has(direction == Direction::get ? readable : writable);
  }

  uint64_t id;
  uint64_t address;
  uint64_t size;
  uint64_t canary;  // The address of a word that holds ~id while the grant is valid.
  Keys rkeys;
  uint32_t flags;
  uint32_t unused = 0;
};

struct LoanEnded {
  uint64_t id;
  uint64_t bytes;
  StatusField status;
  ModeField mode;
};

class Reader {
 public:
  explicit Reader(ConstBytes bytes) : rest_(bytes) {}

  ConstBytes take(size_t size) {
    if (size > rest_.size()) throw Malformed{};
    const ConstBytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }

  template <typename Value>
  Value read() {
    Value value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  ConstBytes rest() const { return rest_; }

 private:
  ConstBytes rest_;
};

}  // namespace urnic::zerocopy::detail
