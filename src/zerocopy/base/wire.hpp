// What ranks say to each other. Every layout here belongs to `protocol_version`.
#pragma once

#include <array>
#include <bit>

#include "zerocopy/base/common.hpp"

namespace urnic::zerocopy::detail {

static_assert(std::endian::native == std::endian::little, "messages are little-endian structs");

inline constexpr uint32_t protocol_version = 1;
inline constexpr uint32_t protocol_magic = 0x637a7275;

inline constexpr size_t max_eager_bytes = 64 << 10;
inline constexpr size_t max_message_bytes = 1 << 20;

// What a rank tells all others at start-up.
struct Card {
  std::array<std::byte, 28> listener;  // A sockaddr_in or a sockaddr_in6.
  int32_t pid;
  uint64_t host;
  uint64_t process;
  uint64_t window_bytes;
  // A word that peers read to learn that they can, and that the rank still lives.
  uint64_t beacon_value;
  uint64_t beacon_address;
  uint32_t beacon_key;
  uint32_t version;
};

// The private data of a connection request.
struct Knock {
  uint64_t job;
  uint32_t magic;
  Rank rank;
};

enum class Type : uint8_t {
  // For the link and the network themselves.
  credit,
  goodbye,
  hello,
  window,
  // Quiescence does not count its own.
  wave_up,
  wave_down,
  // The program's work.
  barrier_up,
  barrier_down,
  eager,
  rendezvous,
  recall_message,
  call,
  call_result,
  recall_call,
  lookup,
  reverse,
  atomic,
  answer,
  grant,
  forget,
  recall_loan,
  loan_ended,
  broadcast_offer,
  broadcast_more,
  broadcast_fetched,
  broadcast_ack,
  count,
};

// What makes its receiver hold memory travels in a lane with a window. Replies need none, and so
// never wait behind requests.
enum class Lane : uint8_t { tagged, calls, requests, unlimited };
inline constexpr size_t lane_count = 4;

constexpr Lane lane_of(Type type) {
  switch (type) {
    case Type::eager:
    case Type::rendezvous: return Lane::tagged;
    case Type::call: return Lane::calls;
    case Type::lookup:
    case Type::reverse:
    case Type::atomic: return Lane::requests;
    default: return Lane::unlimited;
  }
}

// Opens every SEND. A message that outgrows one receive goes on in the next.
struct Frame {
  uint16_t credits;
  Type type;
  uint8_t continues;
};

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

// An owner's permission to move bytes. The address is never dereferenced: the adapter checks it
// against the key, the kernel only reads through it, and within a process the id is looked up.
struct Grant {
  enum Flag : uint32_t { readable = 1, writable = 2, keyed = 4, once = 8 };

  bool has(Flag flag) const { return (flags & flag) != 0; }
  bool allows(Direction direction) const {
    return has(direction == Direction::get ? readable : writable);
  }

  uint64_t id;
  uint64_t address;
  uint64_t size;
  uint64_t seal;  // The address of a word that holds the inverted id while the grant is good.
  uint32_t key;
  uint32_t flags;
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
