#include "protocol/opcode.hpp"

#include <array>

namespace urnic::protocol {
namespace {

using enum Position;
using enum Operation;
using enum Role;
using H = Header;

// Reliable Connection's opcodes, in the order of their codes. The other services use some of them.
constexpr std::array<Opcode, 32> rc_opcodes{{
    {"SEND FIRST", request, send, first, 0},
    {"SEND MIDDLE", request, send, middle, 0},
    {"SEND LAST", request, send, last, 0},
    {"SEND LAST with immediate", request, send, last, H::immdt},
    {"SEND ONLY", request, send, only, 0},
    {"SEND ONLY with immediate", request, send, only, H::immdt},
    {"WRITE FIRST", request, write, first, H::reth},
    {"WRITE MIDDLE", request, write, middle, 0},
    {"WRITE LAST", request, write, last, 0},
    {"WRITE LAST with immediate", request, write, last, H::immdt},
    {"WRITE ONLY", request, write, only, H::reth},
    {"WRITE ONLY with immediate", request, write, only, H::reth | H::immdt},
    {"READ request", request, read, only, H::reth},
    {"READ response FIRST", read_response, read, first, H::aeth},
    {"READ response MIDDLE", read_response, read, middle, 0},
    {"READ response LAST", read_response, read, last, H::aeth},
    {"READ response ONLY", read_response, read, only, H::aeth},
    {"Acknowledge", acknowledge, send, only, H::aeth},
    {"ATOMIC Acknowledge", atomic_acknowledge, send, only, H::aeth | H::atomic_ack_eth},
    {"COMPARE SWAP", request, compare_swap, only, H::atomic_eth},
    {"FETCH ADD", request, fetch_add, only, H::atomic_eth},
    {},
    {"SEND LAST with invalidate", request, send, last, H::ieth},
    {"SEND ONLY with invalidate", request, send, only, H::ieth},
    {},
    {},
    {},
    {},
    {"FLUSH", request, flush, only, H::feth | H::reth},
    {"ATOMIC WRITE", request, atomic_write, only, H::reth},
    {},
    {},
}};

constexpr std::array<uint8_t, 9> header_sizes{deth_bytes, 4, 4, 16, 28, aeth_bytes, 8, 4, 4};

// The top three bits of a code, by Service.
constexpr std::array<uint8_t, 4> service_prefixes{0x00, 0x20, 0x60, 0xa0};

constexpr bool offers(Service service, const Opcode& opcode) {
  if (is_reliable(service)) return opcode.role != undefined;
  if (opcode.role != request || awaits_response(opcode.operation) || opcode.has(H::ieth))
    return false;
  return service == Service::uc || (opcode.operation == send && opcode.position == only);
}

constexpr Opcode opcode_for(Service service, uint8_t low_bits) {
  Opcode opcode = rc_opcodes[low_bits];
  if (!offers(service, opcode)) return {};
  opcode.service = service;
  opcode.code = service_prefixes[raw(service)] | low_bits;
  if (service == Service::ud) opcode.headers |= H::deth;
  if (service == Service::xrc && opcode.role == request) opcode.headers |= H::xrceth;
  opcode.header_bytes = bth_bytes;
  for (size_t bit = 0; bit < header_sizes.size(); ++bit) {
    if ((opcode.headers >> bit & 1) != 0) opcode.header_bytes += header_sizes[bit];
  }
  return opcode;
}

constexpr uint8_t cnp_code = 0x81;
constexpr uint8_t cnp_reserved_bytes = 16;

constexpr auto by_code = [] {
  std::array<Opcode, 256> table{};
  for (const Service service : {Service::rc, Service::uc, Service::ud, Service::xrc}) {
    for (uint8_t low_bits = 0; low_bits < 32; ++low_bits) {
      table[service_prefixes[raw(service)] | low_bits] = opcode_for(service, low_bits);
    }
  }
  table[cnp_code] = {.name = "CNP",
                     .role = congestion_notice,
                     .code = cnp_code,
                     .header_bytes = bth_bytes + cnp_reserved_bytes};
  return table;
}();

constexpr size_t request_index(Operation operation, Position position, Tag tag) {
  return (size_t{raw(operation)} * 4 + raw(position)) * 3 + raw(tag);
}

constexpr size_t response_index(Role role, Position position) {
  return operation_count * 4 * 3 + size_t{raw(role)} * 4 + raw(position);
}

// The reverse table, from meaning to the low five bits.
constexpr auto by_meaning = [] {
  std::array<uint8_t, response_index(atomic_acknowledge, only) + 1> table{};
  for (uint8_t low_bits = 0; low_bits < 32; ++low_bits) {
    const Opcode& row = rc_opcodes[low_bits];
    table[row.role == request ? request_index(row.operation, row.position, row.tag_kind())
                              : response_index(row.role, row.position)] = low_bits;
  }
  return table;
}();

}  // namespace

const Opcode& opcode_of(uint8_t code) { return by_code[code]; }

const Opcode& cnp_opcode() { return by_code[cnp_code]; }

const Opcode& request_opcode(Service service, const Request& request, Position position) {
  const Tag tag = closes_message(position) ? request.tag_kind : Tag::none;
  return by_code[service_prefixes[raw(service)] |
                 by_meaning[request_index(request.operation, position, tag)]];
}

const Opcode& response_opcode(Service service, Role role, Position position) {
  return by_code[service_prefixes[raw(service)] | by_meaning[response_index(role, position)]];
}

}  // namespace urnic::protocol
