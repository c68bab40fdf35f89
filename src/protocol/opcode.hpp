// The opcode table. The parser, the packet builder and the engines all take their facts from it.
#pragma once

#include <string_view>

#include "base/request.hpp"

namespace urnic::protocol {

// The extension headers, as bits in the order in which they follow the BTH.
struct Header {
  static constexpr uint16_t deth = 1 << 0;
  static constexpr uint16_t xrceth = 1 << 1;
  static constexpr uint16_t feth = 1 << 2;
  static constexpr uint16_t reth = 1 << 3;
  static constexpr uint16_t atomic_eth = 1 << 4;
  static constexpr uint16_t aeth = 1 << 5;
  static constexpr uint16_t atomic_ack_eth = 1 << 6;
  static constexpr uint16_t immdt = 1 << 7;
  static constexpr uint16_t ieth = 1 << 8;
};

enum class Role : uint8_t {
  undefined,
  request,
  read_response,
  acknowledge,
  atomic_acknowledge,
  congestion_notice
};

inline constexpr size_t bth_bytes = 12;
inline constexpr size_t deth_bytes = 8;
inline constexpr size_t aeth_bytes = 4;
inline constexpr size_t icrc_bytes = 4;
inline constexpr size_t ack_bytes = bth_bytes + aeth_bytes + icrc_bytes;

struct Opcode {
  std::string_view name{};
  Role role = Role::undefined;
  Operation operation = Operation::send;
  Position position = Position::only;
  uint16_t headers = 0;
  Service service = Service::rc;
  uint8_t code = 0;
  uint8_t header_bytes = 0;  // With the BTH.

  constexpr bool has(uint16_t header) const { return (headers & header) != 0; }
  constexpr Tag tag_kind() const {
    if (has(Header::immdt)) return Tag::immediate;
    return has(Header::ieth) ? Tag::invalidate : Tag::none;
  }
  constexpr bool has_payload() const {
    return role == Role::read_response || (role == Role::request && carries_payload(operation));
  }
};

// An unassigned code has the role `undefined`.
const Opcode& opcode_of(uint8_t code);

// The CNP, which serves every service.
const Opcode& cnp_opcode();

// The opcode of a request's packet. Only the last packet carries the ImmDt or the IETH.
const Opcode& request_opcode(Service service, const Request& request, Position position);

const Opcode& response_opcode(Service service, Role role, Position position = Position::only);

}  // namespace urnic::protocol
