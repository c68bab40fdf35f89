#include "protocol/fpdu.hpp"

#include <algorithm>

#include "protocol/crc32c.hpp"
#include "protocol/fields.hpp"

namespace urnic::protocol {
namespace {

using enum TerminateCause;

constexpr uint8_t tagged_flag = 0x80;
constexpr uint8_t last_flag = 0x40;
constexpr uint8_t version = 1;
constexpr size_t control_end = fpdu_length_bytes + 2;

// All that follows the two control bytes.
template <typename Fields, typename Value>
void visit_headers(Fields fields, Value& fpdu, uint32_t& queue) {
  fields.template field<4>(fpdu.stag);
  if (fpdu.row().is_tagged()) return void(fields.template field<8>(fpdu.offset));
  fields.template field<4>(queue).template field<4>(fpdu.msn).template field<4>(fpdu.offset);
  switch (fpdu.opcode) {
    case Rdmap::read_request:
      fields.template field<4>(fpdu.sink_stag).template field<8>(fpdu.sink_offset);
      fields.template field<4>(fpdu.read_bytes);
      fields.template field<4>(fpdu.source_stag).template field<8>(fpdu.source_offset);
      return;
    case Rdmap::atomic_request:
      fields.skip(3).template field<1>(fpdu.atomic_kind).template field<4>(fpdu.request_id);
      fields.template field<4>(fpdu.source_stag).template field<8>(fpdu.source_offset);
      fields.template field<8>(fpdu.operand).template field<8>(fpdu.operand_mask);
      fields.template field<8>(fpdu.compare).template field<8>(fpdu.compare_mask);
      return;
    case Rdmap::atomic_response:
      fields.template field<4>(fpdu.request_id).template field<8>(fpdu.operand);
      return;
    case Rdmap::immediate:
    case Rdmap::immediate_solicited: fields.template field<4>(fpdu.immediate).skip(4); return;
    case Rdmap::terminate:
      fields.template field<2>(fpdu.cause).template field<2>(fpdu.quotes);
      return;
    default: return;
  }
}

}  // namespace

std::string_view words_for(TerminateCause cause) {
  switch (cause) {
    case local_catastrophe: return "the peer had an error of its own";
    case source_stag_invalid:
    case stag_invalid: return "the STag (rkey) is not valid";
    case source_out_of_bounds:
    case out_of_bounds: return "the range is outside the STag's region";
    case right_missing: return "the STag's region does not grant this access";
    case source_stag_of_another:
    case stag_of_another: return "the STag belongs to another protection domain or connection";
    case bad_rdmap_version: return "the RDMAP version is not 1";
    case unexpected_opcode: return "the opcode is unknown or out of place";
    case stream_catastrophe: return "the request cannot be carried out";
    case cannot_invalidate: return "the STag cannot be invalidated";
    case bad_tagged_version:
    case bad_untagged_version: return "the DDP version is not 1";
    case bad_queue: return "the DDP queue does not suit the opcode";
    case no_buffer: return "no receive was posted, or too many READs were outstanding";
    case bad_msn: return "the message's number is out of sequence";
    case bad_offset: return "the segment does not follow the one before";
    case too_long: return "the message is longer than the receive buffer";
    case bad_crc: return "an FPDU has a wrong CRC";
    case bad_length: return "an FPDU's length does not fit its headers";
    case insufficient_ird: return "the two sides' read depths do not fit";
    case no_matching_rtr: return "the two sides share no ready-to-receive message";
  }
  return "a cause that urnic does not know";
}

bool has_good_crc(ConstBytes fpdu) {
  const uint32_t crc = crc32c(fpdu.first(fpdu.size() - fpdu_crc_bytes));
  return std::memcmp(&crc, fpdu.last<fpdu_crc_bytes>().data(), sizeof crc) == 0;
}

bool parse_fpdu(ConstBytes bytes, Fpdu& fpdu, TerminateCause& error) {
  const auto fail = [&error](TerminateCause cause) {
    error = cause;
    return false;
  };
  if (bytes.size() < control_end) return fail(bad_length);
  const size_t end = fpdu_length_bytes + segment_bytes_at(bytes.data());
  const uint8_t ddp = raw(bytes[2]);
  const uint8_t rdmap = raw(bytes[3]);
  const bool is_tagged = (ddp & tagged_flag) != 0;
  if (end < control_end) return fail(bad_length);
  if ((ddp & 3) != version) return fail(is_tagged ? bad_tagged_version : bad_untagged_version);
  if (rdmap >> 6 != version) return fail(bad_rdmap_version);
  if ((rdmap & 0xfU) >= rdmap_table.size()) return fail(unexpected_opcode);

  fpdu.opcode = static_cast<Rdmap>(rdmap & 0xf);
  fpdu.is_last = (ddp & last_flag) != 0;
  const RdmapRow& row = fpdu.row();
  if (row.is_tagged() != is_tagged) return fail(unexpected_opcode);
  bytes = bytes.first(std::min(end, bytes.size()));
  if (bytes.size() < row.header_bytes() ||
      (!row.has_payload && (end != row.header_bytes() || !fpdu.is_last))) {
    return fail(bad_length);
  }
  uint32_t queue = raw(row.queue);
  visit_headers(FieldReader(&bytes[control_end]), fpdu, queue);
  fpdu.payload = bytes.subspan(row.header_bytes());
  return queue == raw(row.queue) || fail(bad_queue);
}

void write_fpdu_headers(const Fpdu& fpdu, size_t payload_bytes, std::byte* out) {
  const RdmapRow& row = fpdu.row();
  FieldWriter fields(out);
  fields.field<2>(row.header_bytes() - fpdu_length_bytes + payload_bytes)
      .field<1>((row.is_tagged() ? tagged_flag : 0) | (fpdu.is_last ? last_flag : 0) | version)
      .field<1>(version << 6 | raw(fpdu.opcode));
  uint32_t queue = raw(row.queue);
  visit_headers(fields, fpdu, queue);
}

void write_fpdu_crc(Bytes fpdu, size_t summed_bytes, uint32_t crc) {
  const Bytes covered = fpdu.first(fpdu.size() - fpdu_crc_bytes);
  std::ranges::fill(covered.subspan(fpdu_length_bytes + segment_bytes_at(fpdu.data())),
                    std::byte{});
  crc = crc32c(covered.subspan(summed_bytes), crc);
  copy_bytes(fpdu.last<fpdu_crc_bytes>().data(), bytes_of(crc));
}

Request request_in(const Fpdu& fpdu, size_t payload_bytes) {
  const RdmapRow& row = fpdu.row();
  Request request{.tag_kind = row.tag_kind, .solicited = row.solicited};
  switch (fpdu.opcode) {
    case Rdmap::write:
      return {.operation = Operation::write,
              .length = static_cast<uint32_t>(payload_bytes),
              .rkey = fpdu.stag,
              .address = fpdu.offset};
    case Rdmap::read_request:
      return {.operation = Operation::read,
              .length = fpdu.read_bytes,
              .rkey = fpdu.source_stag,
              .address = fpdu.source_offset};
    case Rdmap::atomic_request:
      return {.operation = fpdu.atomic_kind == Fpdu::fetch_add ? Operation::fetch_add
                                                               : Operation::compare_swap,
              .length = sizeof(uint64_t),
              .rkey = fpdu.source_stag,
              .address = fpdu.source_offset,
              .operand = fpdu.operand,
              .compare = fpdu.compare};
    case Rdmap::immediate:
    case Rdmap::immediate_solicited:
      request.operation = Operation::write;
      request.tag = fpdu.immediate;
      return request;
    default:
      if (row.tag_kind == Tag::invalidate) request.tag = raw(fpdu.stag);
      request.length = static_cast<uint32_t>(payload_bytes);
      return request;
  }
}

}  // namespace urnic::protocol
