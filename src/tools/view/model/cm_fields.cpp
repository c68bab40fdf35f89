#include "tools/view/model/cm_fields.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using Message = protocol::CmMessage;
using MessageKind = Message::Kind;

// By reason, from 1.
constexpr std::array<std::string_view, 33> rejections{
    "the peer has no QP to spare",
    "the peer has no end-to-end context to spare",
    "the peer has run out of resources",
    "the other side waited too long",
    "the peer does not support the request",
    "the connection is unknown",
    "the message does not fit the connection's state",
    "nobody listens on the port",
    "the transport service is not offered",
    "the peer still has an earlier connection to this QP",
    "the reliable datagram channel does not exist",
    "the primary path's GID is not valid",
    "the primary path's LID is not valid",
    "the primary path's service level is not valid",
    "the primary path's traffic class is not valid",
    "the primary path's hop limit is not valid",
    "the primary path's rate is not valid",
    "the alternate path's GID is not valid",
    "the alternate path's LID is not valid",
    "the alternate path's service level is not valid",
    "the alternate path's traffic class is not valid",
    "the alternate path's hop limit is not valid",
    "the alternate path's rate is not valid",
    "the peer redirects to another port and connection manager",
    "the peer redirects to another port",
    "the path MTU is not supported",
    "the peer cannot serve so many READs and atomics at once",
    "the program rejected it",
    "the RNR retry count is not accepted",
    "the communication id is in use already",
    "the version of the CM protocol is not supported",
    "the primary path's flow label is not valid",
    "the alternate path's flow label is not valid"};

std::string hex(uint64_t value) { return base::format("{:#x}", value); }

std::string service_text(uint64_t id) {
  constexpr uint64_t port_spaces = 0x01;  // The upper bytes of the ids that rdma_cm makes.
  return id >> 24 == port_spaces ? base::format("{:#x}: port {}", id, id & 0xffff) : hex(id);
}

// A trace holds only the fields that come before `is_whole` is tested.
std::vector<CmField> fields_of(const Message& message, bool is_whole) {
  std::vector<CmField> fields;
  const auto is = [&](auto... kinds) { return ((message.kind == kinds) || ...); };
  const auto add = [&](bool applies, std::string_view name, std::string value) {
    if (applies) fields.push_back({name, std::move(value)});
  };
  const bool sets_up = is(MessageKind::req, MessageKind::rep);
  add(!is(MessageKind::sidr_rep), "Local ID", hex(message.local_id));
  add(!message.opens_connection(), "Remote ID", hex(message.remote_id));
  add(message.opens_connection(), "Service ID", service_text(message.service_id));
  add(sets_up || is(MessageKind::sidr_rep), "QP", hex(raw(message.qpn)));
  add(is(MessageKind::dreq), "Remote QP", hex(raw(message.qpn)));
  add(sets_up, "Starting PSN", std::to_string(message.starting_psn));
  add(is(MessageKind::rej), "Reason",
      base::format("{}: {}", message.reason, rejection_name(Work::connect, message.reason)));
  add(is(MessageKind::sidr_rep), "Status",
      base::format("{}: {}", message.reason,
                   message.reason == 0 ? "found" : rejection_name(Work::resolve, message.reason)));
  if (!is_whole) return fields;

  const auto time_of = [](uint8_t exponent) {
    return base::format("{}: {}", exponent, duration_text(Timestamp{4096} << exponent));
  };
  add(is(MessageKind::sidr_rep), "Q_Key", hex(message.qkey));
  add(sets_up, "Responder resources", std::to_string(message.responder_resources));
  add(sets_up, "Initiator depth", std::to_string(message.initiator_depth));
  add(sets_up, "RNR retry count", std::to_string(message.rnr_retry_count));
  add(sets_up, "Uses an SRQ", message.uses_srq ? "yes" : "no");
  add(is(MessageKind::mra), "Service timeout", time_of(message.response_timeout));
  if (is(MessageKind::req)) {
    add(true, "Retry count", std::to_string(message.retry_count));
    add(true, "Path MTU", std::to_string(128 << message.mtu));
    add(true, "ACK timeout", message.ack_timeout == 0 ? "0: none" : time_of(message.ack_timeout));
    add(true, "Local GID", message.local_gid.text());
    add(true, "Remote GID", message.remote_gid.text());
    add(true, "Traffic class", std::to_string(message.traffic_class));
    add(true, "Hop limit", std::to_string(message.hop_limit));
  }
  const bool has_addresses =
      message.opens_connection() && service_text(message.service_id) != hex(message.service_id);
  if (const auto header = has_addresses ? protocol::IpHeader::in(message) : std::nullopt) {
    add(true, "Source", base::format("{} port {}", header->source.text(), header->source_port));
    add(true, "Destination", header->destination.text());
  }
  return fields;
}

}  // namespace

std::optional<protocol::CmMessage> parse_cm_front(ConstBytes front, std::byte filler) {
  std::array<std::byte, protocol::cm_packet_bytes> whole;
  whole.fill(filler);
  copy_bytes(whole.data(), front.first(std::min(front.size(), whole.size())));
  // The adapter is in one partition, but other people's traffic may be in any.
  store_big<2>(&whole[2], 0xffff);
  protocol::Packet packet;
  if (protocol::parse(whole, packet) != protocol::ParseError::none) return std::nullopt;
  return protocol::parse_cm(packet);
}

// A field was captured if it does not depend on what stands in for the missing bytes.
std::vector<CmField> cm_fields(const Recording& recording, const Step& step) {
  const auto zeros = parse_cm_front(recording.headers_of(step));
  const auto ones = parse_cm_front(recording.headers_of(step), std::byte{0xff});
  if (!zeros || !ones) return {};
  std::vector<CmField> fields = fields_of(*zeros, recording.from_captures);
  const std::vector<CmField> others = fields_of(*ones, recording.from_captures);
  std::erase_if(fields, [&](const CmField& field) {
    const auto other = std::ranges::find(others, field.name, &CmField::name);
    return other == others.end() || other->value != field.value;
  });
  return fields;
}

std::string_view rejection_name(Work work, uint16_t reason) {
  if (work == Work::resolve) {
    return reason == Message::sidr_unsupported ? "nobody listens on the port"
                                               : "the request was refused";
  }
  return reason >= 1 && reason <= rejections.size() ? rejections[reason - 1]
                                                    : "the peer rejected it";
}

}  // namespace urnic::view
