// The shared memory through which all QPs of one process send to those of another.
//
// The rings lose nothing, so a request that has been consumed without a response has succeeded.
// After a refusal the responder skips that QP's requests until one says that it restarts.
#pragma once

#include "adapter/core/dma.hpp"
#include "adapter/core/failure.hpp"
#include "adapter/transport/direct/engine/ring.hpp"
#include "base/request.hpp"

namespace urnic::direct {

struct RequestHeader {
  static constexpr uint8_t solicited = 1 << 0;
  static constexpr uint8_t restarts = 1 << 1;
  // The payload is an Extent and the SGEs, and the responder fetches the bytes itself.
  static constexpr uint8_t by_reference = 1 << 2;
  static constexpr uint8_t whole_region = 1 << 3;
  static constexpr unsigned placement_shift = 4;

  uint64_t address;
  uint32_t length;
  Key rkey;
  uint32_t tag;
  uint32_t srq_number;
  uint16_t target;  // The two QPs, as indexes in their slots.
  uint16_t source;
  Operation operation;
  Tag tag_kind;
  Position position;
  uint8_t flags;
};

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

// The flags that one side of a channel shows the other, outside the rings.
struct Signals {
  // Odd while this side copies to or from the other's memory.
  alignas(false_sharing_bytes) base::SharedAtomic<uint32_t> copies;
  // This side's thread sleeps. The other side clears it, and sends a byte on the socket.
  alignas(false_sharing_bytes) base::SharedAtomic<bool> wants_doorbell;
  alignas(false_sharing_bytes) SplitCopy split;
};

struct ChannelMemory {
  Signals requester;
  Signals responder;
  RingMemory<RequestHeader> requests;
  RingMemory<ResponseHeader> responses;
};

RequestHeader header_of(const Request& request);
// Returns nothing if the header is malformed.
std::optional<Request> request_in(const RequestHeader& header);

}  // namespace urnic::direct
