#include "tools/view/model/decode.hpp"

#include <algorithm>

#include "adapter/transport/iwarp/engine/terminate.hpp"

namespace urnic::view {
namespace {

constexpr size_t max_packet_bytes = 65536;
constexpr size_t partition_offset = 2;

}  // namespace

std::optional<Decoded> decode(ConstBytes front, size_t size) {
  if (front.size() < protocol::bth_bytes || size > max_packet_bytes) return std::nullopt;
  const uint8_t code = raw(front[0]);
  if (protocol::opcode_of(code).role == protocol::Role::undefined) return std::nullopt;
  const size_t header_bytes = protocol::opcode_of(code).header_bytes;
  Decoded decoded{.headers = front.first(std::min(front.size(), header_bytes))};
  Step& step = decoded.step;
  step.code = code;
  step.side = Side::responder;

  static std::vector<std::byte> whole(max_packet_bytes);
  std::fill_n(whole.begin(), header_bytes, std::byte{0});
  copy_bytes(whole.data(), decoded.headers);
  // The adapter is in one partition, but other people's traffic may be in any.
  store_big<2>(&whole[partition_offset], 0xffff);
  if (protocol::parse(ConstBytes(whole).first(size), decoded.packet) !=
      protocol::ParseError::none) {
    return std::nullopt;
  }
  if (step.is_request()) step.side = Side::requester;
  if (decoded.headers.size() < header_bytes) step.flags |= Step::truncated;
  step.psn = decoded.packet.psn.value();
  step.bytes = static_cast<uint32_t>(decoded.packet.payload.size());
  step.syndrome = decoded.packet.syndrome;
  return decoded;
}

Request request_of(const Recording& recording, const Step& step) {
  const std::optional<Decoded> decoded =
      decode(recording.headers_of(step), protocol::packet_bytes(step.opcode(), step.bytes));
  return decoded ? decoded->packet.request : Request{.operation = step.opcode().operation};
}

std::optional<bool> has_swapped(const Recording& recording, const Op& op) {
  if (op.work != Work::compare_swap) return std::nullopt;
  std::optional<uint64_t> compare;
  std::optional<uint64_t> original;
  uint64_t mask = UINT64_MAX;
  for (const Step& step : op.steps) {
    if (step.has(Step::inferred | Step::truncated | Step::shared) ||
        step.discard == trace::Discard::bad_icrc)
      continue;
    if (step.kind == Step::Kind::fpdu && !step.is_terminate()) {
      const protocol::Fpdu fpdu = fpdu_of(recording, step);
      (step.side == Side::requester ? compare : original) =
          step.side == Side::requester ? fpdu.compare : fpdu.operand;
      if (step.side == Side::requester) mask = fpdu.compare_mask;
    } else if (step.is_on_wire()) {
      const auto decoded =
          decode(recording.headers_of(step), protocol::packet_bytes(step.opcode(), 0));
      if (decoded && step.is_request()) compare = decoded->packet.request.compare;
      if (decoded && step.opcode().role == protocol::Role::atomic_acknowledge)
        original = decoded->packet.original;
    }
  }
  return compare && original ? std::optional(((*compare ^ *original) & mask) == 0) : std::nullopt;
}

std::optional<protocol::Fpdu> parse_front(ConstBytes front) {
  protocol::Fpdu fpdu;
  protocol::TerminateCause flaw{};
  return protocol::parse_fpdu(front, fpdu, flaw) ? std::optional(fpdu) : std::nullopt;
}

std::optional<Step> decode_fpdu(Recording& recording, ConstBytes front) {
  using protocol::Rdmap;
  const std::optional<protocol::Fpdu> fpdu = parse_front(front);
  if (!fpdu) return std::nullopt;
  const size_t header_bytes = fpdu->row().header_bytes();
  const size_t end = protocol::fpdu_length_bytes + protocol::segment_bytes_at(front.data());
  const bool is_response =
      fpdu->opcode == Rdmap::read_response || fpdu->opcode == Rdmap::atomic_response;
  Step step{.value = 0,
            .bytes = static_cast<uint32_t>(end - header_bytes),
            .kind = Step::Kind::fpdu,
            .side = is_response ? Side::responder : Side::requester,
            .code = raw(fpdu->opcode)};
  const size_t quote_bytes =
      step.is_terminate() ? std::min(fpdu->payload.size(), protocol::max_fpdu_header_bytes) : 0;
  recording.store_headers(step, front.first(header_bytes + quote_bytes));
  return step;
}

protocol::Fpdu fpdu_of(const Recording& recording, const Step& step) {
  protocol::Fpdu fpdu = parse_front(recording.headers_of(step)).value_or(protocol::Fpdu{});
  if (step.is_terminate()) fpdu.cause = iwarp::Termination(fpdu).cause;
  return fpdu;
}

}  // namespace urnic::view
