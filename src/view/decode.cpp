#include "view/decode.hpp"

#include <algorithm>

namespace urnic::view {
namespace {

constexpr size_t max_packet_bytes = 65536;
constexpr size_t partition_offset = 2;

}  // namespace

std::optional<Decoded> decode(ConstBytes front, size_t size) {
  if (front.size() < wire::bth_bytes || size > max_packet_bytes) return std::nullopt;
  const uint8_t code = raw(front[0]);
  const size_t header_bytes = wire::opcode_of(code).header_bytes;
  Decoded decoded{.headers = front.first(std::min(front.size(), header_bytes))};
  Step& step = decoded.step;
  step.code = code;
  step.side = Side::responder;

  static std::vector<std::byte> whole(max_packet_bytes);
  std::fill_n(whole.begin(), header_bytes, std::byte{0});
  copy_bytes(whole.data(), decoded.headers);
  // The adapter is in one partition, but other people's traffic may be in any.
  store_big<2>(&whole[partition_offset], 0xffff);
  if (wire::parse(ConstBytes(whole).first(size), decoded.packet) != wire::Flaw::none) {
    return std::nullopt;
  }
  if (step.is_request()) step.side = Side::requester;
  if (decoded.headers.size() < header_bytes) step.flags |= Step::cut;
  step.psn = decoded.packet.psn.value();
  step.bytes = static_cast<uint32_t>(decoded.packet.payload.size());
  step.syndrome = decoded.packet.syndrome;
  return decoded;
}

Request request_of(const Story& story, const Step& step) {
  const std::optional<Decoded> decoded =
      decode(story.headers_of(step), wire::packet_bytes(step.opcode(), step.bytes));
  return decoded ? decoded->packet.request : Request{.operation = step.opcode().operation};
}

}  // namespace urnic::view
