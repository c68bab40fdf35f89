// The shared memory through which the QPs of one shard send to those of a shard in another process.
//
// The rings lose nothing, so a request that has been consumed without a response has succeeded.
// After a refusal the responder skips that QP's requests until one says that it restarts.
#pragma once

#include "adapter/core/key_entry.hpp"
#include "adapter/core/shard.hpp"
#include "adapter/transport/direct/engine/ring.hpp"
#include "base/request.hpp"

namespace urnic::direct {

struct RequestHeader {
  static constexpr uint8_t solicited = IBV_SEND_SOLICITED;
  static constexpr uint8_t restarts = 1 << 0;
  // The payload is an Extent and the SGEs, and the responder fetches the bytes itself.
  static constexpr uint8_t by_reference = 1 << 3;
  // The request gives its sender a CQE.
  static constexpr uint8_t signalled = IBV_SEND_SIGNALED;
  // `srq_or_ack` is how many requests the sender has consumed from the reverse channel.
  static constexpr uint8_t acknowledges = 1 << 4;
  // `rkey` is the Q_Key, and `address` holds the traffic class with the family above it.
  static constexpr uint8_t datagram = 1 << 5;

  uint64_t address;
  uint32_t length;
  Key rkey;
  uint32_t tag;  // Or the scope of a FLUSH.
  uint32_t srq_or_ack;
  uint16_t target;  // The two QPs, as indexes in their slots.
  uint16_t source;
  Operation operation;
  Tag tag_kind;
  Position position;
  uint8_t flags;
};

static_assert((RequestHeader::signalled | RequestHeader::solicited) == (1 << 1 | 1 << 2));

// The payload of a READ: the part of it that is wanted now.
struct Extent {
  uint32_t offset;
  uint32_t size;
};

// The payload of an atomic.
struct Operands {
  uint64_t operand;
  uint64_t compare;
};

// Zeroes if the payload is too short.
template <typename Value>
Value read_front(ConstBytes payload) {
  Value value{};
  if (payload.size() >= sizeof value) std::memcpy(&value, payload.data(), sizeof value);
  return value;
}

struct ResponseHeader {
  enum class Kind : uint8_t {
    result,
    refusal,
    // The target QP is not connected to the requester's. On the wire there would be no answer.
    no_such_qp,
    // The responder could not fetch the bytes, this time or ever, so they must be sent in the ring.
    fetch_failed,
    fetch_forbidden,
  };

  uint64_t request;  // Its position in the ring.
  Kind kind;
  core::Failure failure;
  uint8_t rnr_timer;
};

// The second half of a long copy, offered to the other process in case it has a free core. The
// owner fills in the fields and sets `open`. Whichever side then changes the state first does the
// copy.
struct SplitCopy {
  enum class State : uint32_t { none, open, taken, done };

  base::SharedAtomic<State> state;
  uint32_t helper_writes;
  iovec helpers_part;
  void* owners_address;
};

// The QP and the key of the other process that a copy uses, or that are being withdrawn. Either may
// be 0, which stands for all.
struct CopyScope {
  static constexpr unsigned count_bits = 20;
  static constexpr unsigned key_shift = 44;

  Qpn qp{};
  Key key{};

  uint64_t word(uint32_t count) const {
    return uint64_t{1} << 63 | uint64_t{core::row_index(key)} << key_shift |
           uint64_t{raw(qp)} << count_bits | (count & ((1U << count_bits) - 1));
  }
  static uint32_t row_in(uint64_t word) { return word >> key_shift & (core::key_rows - 1); }
  bool overlaps(uint64_t word) const {
    const auto match = [](uint64_t ours, uint64_t theirs) {
      return ours == 0 || theirs == 0 || ours == theirs;
    };
    return word != 0 && match(raw(qp), word >> count_bits & mask_24_bits) &&
           match(core::row_index(key), row_in(word));
  }
};

// The flags that one side of a channel shows the other, outside the rings.
struct Signals {
  // Not 0 while this side copies to or from the other's memory. It is a CopyScope and a count.
  alignas(false_sharing_bytes) base::SharedAtomic<uint64_t> copy;
  // This side's thread sleeps. The other side clears it, and sends a byte on the socket.
  alignas(false_sharing_bytes) base::SharedAtomic<bool> wants_doorbell;
  // The requester has WQEs that wait for earlier ones to be consumed.
  base::SharedAtomic<bool> has_backlog;
  alignas(false_sharing_bytes) SplitCopy split;
};

struct ChannelMemory {
  Signals requester;
  Signals responder;
  RingMemory<RequestHeader> requests;
  RingMemory<ResponseHeader> responses;
};

inline uint8_t flags_of(const Request& request, bool signalled) {
  return (request.solicited ? RequestHeader::solicited : 0) |
         (signalled ? RequestHeader::signalled : 0);
}

[[gnu::always_inline]] inline RequestHeader header_of(const Request& request, Qpn target,
                                                      Qpn source, uint8_t flags) {
  const bool is_flush = request.operation == Operation::flush;
  return {.address = request.address,
          .length = request.length,
          .rkey = request.rkey,
          .tag = is_flush
                     ? uint32_t{request.flush.placement} << 1 | (request.flush.whole_region ? 1 : 0)
                     : request.tag,
          .srq_or_ack = request.srq_number,
          .target = index_of(target),
          .source = index_of(source),
          .operation = request.operation,
          .tag_kind = request.tag_kind,
          .position = Position::only,
          .flags = flags};
}

inline bool is_well_formed(const RequestHeader& header) {
  return raw(header.operation) < operation_count && header.tag_kind <= Tag::invalidate &&
         header.position <= Position::only;
}

[[gnu::always_inline]] inline Request request_in(const RequestHeader& header) {
  Request request{.operation = header.operation,
                  .tag_kind = header.tag_kind,
                  .solicited = (header.flags & RequestHeader::solicited) != 0,
                  .tag = header.tag,
                  .length = header.length,
                  .rkey = header.rkey,
                  .srq_number = header.srq_or_ack,
                  .address = header.address};
  if (header.operation == Operation::flush)
    request.flush = {static_cast<uint8_t>(header.tag >> 1), (header.tag & 1) != 0};
  return request;
}

using core::Polled;

}  // namespace urnic::direct
