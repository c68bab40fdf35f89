#include "protocol/mpa.hpp"

#include <algorithm>
#include <string_view>

#include "protocol/fields.hpp"

namespace urnic::protocol {
namespace {

constexpr uint8_t markers_flag = 0x80;
constexpr uint8_t crc_flag = 0x40;
constexpr uint8_t reject_flag = 0x20;
constexpr uint8_t enhanced_flag = 0x10;

// The IRD and ORD fields each have two flags in their top bits.
constexpr uint16_t upper_flag = 0x8000;
constexpr uint16_t lower_flag = 0x4000;
constexpr uint16_t depth_mask = 0x3fff;

ConstBytes key_of(MpaFrame::Kind kind) {
  const std::string_view key =
      kind == MpaFrame::Kind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(key));
}

constexpr unsigned when(bool condition, unsigned bits) { return condition ? bits : 0; }

void read_enhancement(ConstBytes bytes, MpaFrame& frame) {
  uint16_t inbound = 0;
  uint16_t outbound = 0;
  FieldReader(bytes.data()).field<2>(inbound).field<2>(outbound);
  frame.ird = inbound & depth_mask;
  frame.ord = outbound & depth_mask;
  frame.peer_to_peer = (inbound & upper_flag) != 0;
  frame.rtr_messages =
      static_cast<uint8_t>(when((inbound & lower_flag) != 0, MpaFrame::rtr_send) |
                           when((outbound & upper_flag) != 0, MpaFrame::rtr_write) |
                           when((outbound & lower_flag) != 0, MpaFrame::rtr_read));
}

}  // namespace

MpaParse parse_mpa(ConstBytes stream, MpaFrame::Kind kind, MpaFrame& frame) {
  const ConstBytes key = key_of(kind);
  const size_t known = std::min(key.size(), stream.size());
  if (!std::ranges::equal(key.first(known), stream.first(known))) return MpaParse::invalid;
  if (stream.size() < mpa_header_bytes) return MpaParse::partial;

  frame = {kind};
  uint8_t flags = 0;
  size_t length = 0;
  FieldReader(&stream[key.size()]).field<1>(flags).field<1>(frame.revision).field<2>(length);
  frame.wants_markers = (flags & markers_flag) != 0;
  frame.wants_crcs = (flags & crc_flag) != 0;
  frame.rejects = kind == MpaFrame::Kind::reply && (flags & reject_flag) != 0;
  // Some stacks leave IRD and ORD out of a rejection.
  frame.is_enhanced =
      frame.revision == 2 && (flags & enhanced_flag) != 0 && (length >= 4 || !frame.rejects);
  if (frame.revision < 1 || frame.revision > 2 || length > max_mpa_private_bytes ||
      (frame.is_enhanced && length < 4)) {
    return MpaParse::invalid;
  }
  if (stream.size() < mpa_header_bytes + length) return MpaParse::partial;

  frame.private_data = stream.subspan(mpa_header_bytes, length);
  if (frame.is_enhanced) {
    read_enhancement(frame.private_data, frame);
    frame.private_data = frame.private_data.subspan(4);
  }
  return MpaParse::whole;
}

void write_mpa(const MpaFrame& frame, Bytes out) {
  assert(out.size() == frame.size());
  FieldWriter fields(out.data());
  fields.bytes(key_of(frame.kind))
      .field<1>(when(frame.wants_markers, markers_flag) | when(frame.wants_crcs, crc_flag) |
                when(frame.rejects, reject_flag) | when(frame.is_enhanced, enhanced_flag))
      .field<1>(frame.revision)
      .field<2>(frame.size() - mpa_header_bytes);
  if (frame.is_enhanced) {
    const auto offers = [&](uint8_t message) { return (frame.rtr_messages & message) != 0; };
    fields
        .field<2>(frame.ird | when(frame.peer_to_peer, upper_flag) |
                  when(offers(MpaFrame::rtr_send), lower_flag))
        .field<2>(frame.ord | when(offers(MpaFrame::rtr_write), upper_flag) |
                  when(offers(MpaFrame::rtr_read), lower_flag));
  }
  fields.bytes(frame.private_data);
}

}  // namespace urnic::protocol
