#include "protocol/packet.hpp"

#include "protocol/fields.hpp"

namespace urnic::protocol {
namespace {

constexpr uint32_t default_partition = 0xffff;
constexpr uint32_t partition_mask = 0x7fff;
constexpr uint32_t solicited_bit = 0x80;
constexpr uint32_t migrated_bit = 0x40;
constexpr uint32_t ack_request_bit = 0x80;
constexpr uint32_t backward_congestion_bit = 0x40;

// FETH: the selectivity level above the placement type.
template <typename Fields, typename Scope>
void visit_flush_scope(Fields& fields, Scope& scope) {
  uint32_t word = (scope.whole_region ? 0x10U : 0U) | scope.placement;
  fields.template field<4>(word);
  if constexpr (Fields::reads) scope = {static_cast<uint8_t>(word & 0xf), (word & 0x30) != 0};
}

// The one description of the extension headers, for reading and for writing.
template <typename Fields, typename AnyPacket>
void visit_extensions(Fields fields, AnyPacket& packet) {
  const Opcode& opcode = *packet.opcode;
  auto& request = packet.request;
  if (opcode.has(Header::deth)) {
    fields.template field<4>(packet.qkey).skip(1).template field<3>(packet.source);
  }
  if (opcode.has(Header::xrceth)) fields.skip(1).template field<3>(request.srq_number);
  if (opcode.has(Header::feth)) visit_flush_scope(fields, request.flush);
  if (opcode.has(Header::reth | Header::atomic_eth)) {
    fields.template field<8>(request.address).template field<4>(request.rkey);
  }
  if (opcode.has(Header::reth)) fields.template field<4>(request.length);
  if (opcode.has(Header::atomic_eth)) {
    fields.template field<8>(request.operand).template field<8>(request.compare);
  }
  if (opcode.has(Header::aeth)) {
    uint8_t syndrome = packet.syndrome.byte();
    fields.template field<1>(syndrome).template field<3>(packet.msn);
    if constexpr (Fields::reads) packet.syndrome = Syndrome(syndrome);
  }
  if (opcode.has(Header::atomic_ack_eth)) fields.template field<8>(packet.original);
  if (opcode.has(Header::immdt | Header::ieth)) fields.template field<4>(request.tag);
}

}  // namespace

ParseError parse(ConstBytes bytes, Packet& packet) {
  if (bytes.size() < bth_bytes + icrc_bytes) return ParseError::truncated;
  if (bytes.size() % 4 != 0) return ParseError::unaligned;
  const Opcode& opcode = opcode_of(raw(bytes[0]));
  if (opcode.role == Role::undefined) return ParseError::unknown_opcode;

  const uint32_t flags = raw(bytes[1]);
  if ((flags & 0xf) != 0) return ParseError::unknown_version;
  if ((load_big<2>(&bytes[2]) & partition_mask) != partition_mask)
    return ParseError::wrong_partition;
  const size_t overhead = opcode.header_bytes + (flags >> 4 & 3) + icrc_bytes;
  if (bytes.size() < overhead) return ParseError::truncated;
  if (bytes.size() > overhead && !opcode.has_payload()) return ParseError::unexpected_payload;

  packet.opcode = &opcode;
  packet.destination = Qpn{load_big<4>(&bytes[destination_offset - 1]) & mask_24_bits};
  packet.ack_req = (raw(bytes[8]) & ack_request_bit) != 0;
  packet.psn = Psn(load_big<4>(&bytes[8]) & mask_24_bits);
  packet.request = {.operation = opcode.operation,
                    .tag_kind = opcode.tag_kind(),
                    .solicited = (flags & solicited_bit) != 0,
                    .length = opcode.has(Header::atomic_eth) ? 8U : 0U};
  packet.syndrome = {};
  visit_extensions(FieldReader(&bytes[bth_bytes]), packet);
  packet.payload = bytes.subspan(opcode.header_bytes, bytes.size() - overhead);
  return ParseError::none;
}

Bytes write_headers(const Packet& packet, size_t payload_bytes, Bytes out) {
  const Opcode& opcode = *packet.opcode;
  assert(out.size() == packet_bytes(opcode, payload_bytes));
  const size_t padding = round_up(payload_bytes, 4) - payload_bytes;
  const bool solicited = packet.request.solicited && closes_message(opcode.position);
  if (padding != 0) store_big<4>(&out[out.size() - icrc_bytes - 4], 0);

  const bool is_cnp = opcode.role == Role::congestion_notice;
  FieldWriter fields(out.data());
  fields.field<1>(opcode.code)
      .field<1>((solicited ? solicited_bit : 0) | (is_cnp ? 0 : migrated_bit) | padding << 4)
      .field<2>(default_partition)
      .field<1>(is_cnp ? backward_congestion_bit : 0)
      .field<3>(packet.destination)
      .field<1>(packet.ack_req ? ack_request_bit : 0)
      .field<3>(packet.psn.value());
  if (is_cnp) fields.skip(opcode.header_bytes - bth_bytes);
  visit_extensions(fields, packet);
  return out.subspan(opcode.header_bytes, payload_bytes);
}

}  // namespace urnic::protocol
