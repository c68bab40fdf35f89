// What a requester asks of a responder, whichever path carries it.
#pragma once

#include <cstdint>

#include "base/identifiers.hpp"

namespace urnic {

enum class Operation : uint8_t { send, write, read, compare_swap, fetch_add, atomic_write, flush };
inline constexpr size_t operation_count = 7;

// What the 32-bit tag at the end of a message means.
enum class Tag : uint8_t { none, immediate, invalidate };

// Where a packet or a piece stands in its message. Bit 0 opens a message and bit 1 closes it.
enum class Position : uint8_t { middle, first, last, only };

constexpr Position position_of(bool opens, bool closes) {
  return static_cast<Position>((opens ? 1 : 0) | (closes ? 2 : 0));
}
constexpr bool opens_message(Position position) { return (raw(position) & 1) != 0; }
constexpr bool closes_message(Position position) { return (raw(position) & 2) != 0; }

constexpr bool is_atomic(Operation operation) {
  return operation == Operation::compare_swap || operation == Operation::fetch_add;
}

// Whether the requester's own bytes travel with the request.
constexpr bool carries_payload(Operation operation) {
  return operation == Operation::send || operation == Operation::write ||
         operation == Operation::atomic_write;
}

// Whether only a response of its own ends the request, rather than any later ACK.
constexpr bool awaits_response(Operation operation) {
  return operation != Operation::send && operation != Operation::write;
}

struct FlushScope {
  static constexpr uint8_t visibility = 1;
  static constexpr uint8_t persistence = 2;

  uint8_t placement = 0;
  bool whole_region = false;
};

struct Request {
  Operation operation = Operation::send;
  Tag tag_kind = Tag::none;
  bool solicited = false;
  FlushScope flush{};
  uint32_t tag = 0;
  uint32_t length = 0;  // A SEND's packets do not carry the message's length.
  Key rkey{};
  uint32_t srq_number = 0;  // XRC only
  uint64_t address = 0;
  uint64_t operand = 0;  // What an atomic adds or swaps in.
  uint64_t compare = 0;
};

}  // namespace urnic
