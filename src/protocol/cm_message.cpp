#include "protocol/cm_message.hpp"

#include "protocol/fields.hpp"

namespace urnic::protocol {
namespace {

using Kind = CmMessage::Kind;

constexpr size_t mad_header_bytes = 24;
// Base version 1, the class of communication management, class version 2, and the method Send.
constexpr uint32_t mad_signature = 0x01070203;
constexpr uint16_t all_ones = 0xffff;
constexpr uint8_t guid_bytes = 8;
// A REP has the number of an XRC target in the field of an end-to-end context.
constexpr size_t rep_qpn_byte = 12;
constexpr size_t rep_eecn_byte = 16;

// Fields by byte, first bit and width in bits, as the specification's tables give them.
template <bool Reads>
struct Bits {
  std::conditional_t<Reads, const std::byte*, std::byte*> start;

  template <typename Value>
  void operator()(size_t byte, unsigned bit, unsigned width, Value&& value) const {
    const unsigned shift = 64 - bit - width;
    const uint64_t mask = UINT64_MAX >> (64 - width);
    const uint64_t word = load_big<8>(start + byte);
    if constexpr (!Reads) {
      store_big<8>(start + byte, word | (static_cast<uint64_t>(value) & mask) << shift);
    } else if constexpr (!std::is_const_v<std::remove_reference_t<Value>>) {
      value = static_cast<std::remove_reference_t<Value>>(word >> shift & mask);
    }
  }

  template <typename Span>
  void copy(size_t byte, Span&& field) const {
    if constexpr (Reads) {
      std::memcpy(field.data(), start + byte, field.size());
    } else {
      copy_bytes(start + byte, field);
    }
  }
};

template <typename Fields, typename Message>
void visit_req(Fields field, Message& message) {
  field(8, 0, 64, message.service_id);
  field(16, 0, 64, message.guid);
  field(32, 0, 24, message.qpn);
  field(35, 0, 8, message.responder_resources);
  field(39, 0, 8, message.initiator_depth);
  field(43, 0, 5, message.response_timeout);
  field(43, 5, 2, message.transport);
  field(43, 7, 1, message.flow_control);
  field(44, 0, 24, message.starting_psn);
  field(47, 0, 5, message.response_timeout);
  field(47, 5, 3, message.retry_count);
  field(48, 0, 16, all_ones);  // The P_Key
  field(50, 0, 4, message.mtu);
  field(50, 5, 3, message.rnr_retry_count);
  field(51, 0, 4, message.max_retries);
  field(51, 4, 1, message.uses_srq);
  field(51, 5, 3, message.extended_transport);
  field(52, 0, 16, all_ones);  // The two LIDs
  field(54, 0, 16, all_ones);
  field.copy(56, message.local_gid.gid);
  field.copy(72, message.remote_gid.gid);
  field(92, 0, 8, message.traffic_class);
  field(93, 0, 8, message.hop_limit);
  field(95, 0, 5, message.ack_timeout);
}

template <typename Fields, typename Message>
void visit_rep(Fields field, Message& message) {
  field(message.transport == CmMessage::other_transport ? rep_eecn_byte : rep_qpn_byte, 0, 24,
        message.qpn);
  field(20, 0, 24, message.starting_psn);
  field(24, 0, 8, message.responder_resources);
  field(25, 0, 8, message.initiator_depth);
  field(26, 0, 5, message.ack_timeout);
  field(26, 7, 1, message.flow_control);
  field(27, 0, 3, message.rnr_retry_count);
  field(27, 3, 1, message.uses_srq);
  field(28, 0, 64, message.guid);
}

template <typename Fields, typename Message>
void visit(Fields field, Message& message) {
  // A SIDR REP carries only the request ID, which the receiver chose.
  field(0, 0, 32, message.kind == Kind::sidr_rep ? message.remote_id : message.local_id);
  if (!message.opens_connection() && message.kind != Kind::sidr_rep)
    field(4, 0, 32, message.remote_id);
  field.copy(mad_bytes - mad_header_bytes - message.private_data().size(), message.private_data());
  switch (message.kind) {
    case Kind::req: return visit_req(field, message);
    case Kind::rep: return visit_rep(field, message);
    case Kind::mra:
      field(8, 0, 2, message.subject);
      return field(9, 0, 5, message.response_timeout);
    case Kind::rej:
      field(8, 0, 2, message.subject);
      field(10, 0, 16, message.reason);
      if (message.reason != CmMessage::timed_out) return;
      // The sender may not know the receiver's id yet, so it adds its own GUID.
      field(9, 0, 7, guid_bytes);
      return field(12, 0, 64, message.guid);
    case Kind::dreq: return field(8, 0, 24, message.qpn);
    case Kind::sidr_req: field(4, 0, 16, all_ones); return field(8, 0, 64, message.service_id);
    case Kind::sidr_rep:
      field(4, 0, 8, message.reason);
      field(8, 0, 24, message.qpn);
      field(12, 0, 64, message.service_id);
      return field(20, 0, 32, message.qkey);
    default: return;
  }
}

}  // namespace

Bytes CmMessage::private_data() {
  constexpr std::array<uint8_t, 9> sizes{92, 222, 148, 196, 224, 220, 224, 216, 136};
  return Bytes(private_storage).first(has_known_kind() ? sizes[raw(kind) - raw(Kind::req)] : 0);
}

std::optional<CmMessage> parse_cm(const Packet& packet) {
  const ConstBytes mad = packet.payload;
  if (packet.opcode->service != Service::ud || packet.destination != management_qpn ||
      packet.qkey != management_qkey || mad.size() != mad_bytes ||
      load_big<4>(mad.data()) != mad_signature) {
    return std::nullopt;
  }
  CmMessage message;
  FieldReader(&mad[8]).field<8>(message.transaction).field<2>(message.kind);
  if (!message.has_known_kind()) return std::nullopt;
  const std::byte* body = &mad[mad_header_bytes];
  if (message.kind == Kind::rep && load_big<3>(body + rep_qpn_byte) == 0 &&
      load_big<3>(body + rep_eecn_byte) != 0) {
    message.transport = CmMessage::other_transport;
  }
  visit(Bits<true>{body}, message);
  return message;
}

std::array<std::byte, cm_packet_bytes> cm_packet(const CmMessage& message) {
  std::array<std::byte, cm_packet_bytes> bytes{};
  const Bytes mad = write_headers({.opcode = &request_opcode(Service::ud, {}, Position::only),
                                   .destination = management_qpn,
                                   .qkey = management_qkey,
                                   .source = management_qpn},
                                  mad_bytes, bytes);
  FieldWriter(mad.data())
      .field<4>(mad_signature)
      .skip(4)
      .field<8>(message.transaction)
      .field<2>(message.kind);
  visit(Bits<false>{&mad[mad_header_bytes]}, message);
  return bytes;
}

std::optional<IpHeader> IpHeader::in(const CmMessage& message) {
  const ConstBytes data = message.private_data();
  const unsigned ip_version = raw(data[1]) >> 4U;
  if (raw(data[0]) != 0 || (ip_version != 4 && ip_version != 6)) return std::nullopt;
  const auto address_at = [&](size_t offset) {
    return ip_version == 4 ? Address::from_ipv4(&data[offset + 12])
                           : Address::from_gid(&data[offset]);
  };
  return IpHeader{address_at(4), address_at(20), static_cast<uint16_t>(load_big<2>(&data[2]))};
}

void IpHeader::write_to(CmMessage& message) const {
  FieldWriter fields(message.private_data().data());
  fields.skip(1).field<1>(destination.family() == Family::ipv4 ? 0x40 : 0x60).field<2>(source_port);
  for (const Address& address : {source, destination}) {
    fields.skip(address.gid.size() - address.header_bytes().size()).bytes(address.header_bytes());
  }
}

}  // namespace urnic::protocol
