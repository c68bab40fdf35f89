// One FPDU of an iWARP stream: MPA's length, pad and CRC (RFC 5044) around a DDP segment (RFC 5041)
// of an RDMAP message (RFC 5040, RFC 7306). There are no markers.
#pragma once

#include <array>
#include <string_view>

#include "base/request.hpp"

namespace urnic::protocol {

inline constexpr size_t fpdu_length_bytes = 2;
inline constexpr size_t fpdu_crc_bytes = 4;
inline constexpr size_t max_fpdu_bytes = 65536 + 8;

enum class Rdmap : uint8_t {
  write,
  read_request,
  read_response,
  send,
  send_invalidate,
  send_solicited,
  send_solicited_invalidate,
  terminate,
  immediate,
  immediate_solicited,
  atomic_request,
  atomic_response,
};

// Untagged messages are numbered from 1 in each of DDP's queues.
enum class DdpQueue : uint8_t { sends, reads, terminates, atomic_results, tagged };
inline constexpr size_t ddp_queue_count = 4;

struct RdmapRow {
  std::string_view name;
  DdpQueue queue;
  uint8_t own_bytes;  // Of RDMAP's header, behind DDP's.
  bool has_payload;
  Tag tag_kind = Tag::none;
  bool solicited = false;

  constexpr bool is_tagged() const { return queue == DdpQueue::tagged; }
  // From the FPDU's first byte to its payload.
  constexpr size_t header_bytes() const {
    return fpdu_length_bytes + (is_tagged() ? 14 : 18) + own_bytes;
  }
};

inline constexpr std::array<RdmapRow, 12> rdmap_table{{
    {"Write", DdpQueue::tagged, 0, true},
    {"Read Request", DdpQueue::reads, 28, false},
    {"Read Response", DdpQueue::tagged, 0, true},
    {"Send", DdpQueue::sends, 0, true},
    {"Send with Invalidate", DdpQueue::sends, 0, true, Tag::invalidate},
    {"Send with SE", DdpQueue::sends, 0, true, Tag::none, true},
    {"Send with SE and Invalidate", DdpQueue::sends, 0, true, Tag::invalidate, true},
    {"Terminate", DdpQueue::terminates, 4, true},
    {"Immediate Data", DdpQueue::sends, 8, false, Tag::immediate},
    {"Immediate Data with SE", DdpQueue::sends, 8, false, Tag::immediate, true},
    {"Atomic Request", DdpQueue::reads, 52, false},
    {"Atomic Response", DdpQueue::atomic_results, 12, false},
}};

constexpr const RdmapRow& row_of(Rdmap opcode) { return rdmap_table[raw(opcode)]; }

inline constexpr size_t max_fpdu_header_bytes = row_of(Rdmap::atomic_request).header_bytes();

// A Terminate's layer, error type and error code, in 4, 4 and 8 bits.
enum class TerminateCause : uint16_t {
  local_catastrophe = 0x0000,
  source_stag_invalid = 0x0100,
  source_out_of_bounds = 0x0101,
  right_missing = 0x0102,
  source_stag_of_another = 0x0103,
  bad_rdmap_version = 0x0205,
  unexpected_opcode = 0x0206,
  stream_catastrophe = 0x0207,
  cannot_invalidate = 0x0209,
  stag_invalid = 0x1100,
  out_of_bounds = 0x1101,
  stag_of_another = 0x1102,
  bad_tagged_version = 0x1104,
  bad_queue = 0x1201,
  no_buffer = 0x1202,
  bad_msn = 0x1203,
  bad_offset = 0x1204,
  too_long = 0x1205,
  bad_untagged_version = 0x1206,
  bad_crc = 0x2002,
  bad_length = 0x2003,
  insufficient_ird = 0x2006,
  no_matching_rtr = 0x2007,
};

// Describes a cause, which may be any number.
std::string_view words_for(TerminateCause cause);

// Only the fields that `opcode` has are read or written.
struct Fpdu {
  static constexpr uint8_t fetch_add = 0;
  static constexpr uint8_t compare_swap = 2;
  // HdrCt bits: a Terminate's payload has the failed FPDU's length and DDP header, or RDMAP's too.
  static constexpr uint16_t quotes_ddp_header = 0xc000;
  static constexpr uint16_t quotes_rdmap_header = 0x2000;

  Rdmap opcode = Rdmap::write;
  bool is_last = true;
  Key stag{};           // If tagged, the sink's STag; otherwise the STag to invalidate.
  uint64_t offset = 0;  // If tagged, an address (TO); otherwise the message offset (MO).
  uint32_t msn = 0;

  // The buffer that a Read Request or an Atomic Request accesses.
  Key source_stag{};
  uint64_t source_offset = 0;
  // A Read Request.
  Key sink_stag{};
  uint64_t sink_offset = 0;
  uint32_t read_bytes = 0;
  // Atomics. The response has the id, and the old value as `operand`.
  uint8_t atomic_kind = fetch_add;
  uint32_t request_id = 0;
  uint64_t operand = 0;
  uint64_t operand_mask = 0;
  uint64_t compare = 0;
  uint64_t compare_mask = 0;
  // Verbs has room for the first half of Immediate Data's 8 bytes.
  uint32_t immediate = 0;
  // A Terminate.
  TerminateCause cause{};
  uint16_t quotes = 0;

  ConstBytes payload{};

  const RdmapRow& row() const { return row_of(opcode); }
};

constexpr size_t fpdu_bytes_around(size_t headers_and_payload) {
  return round_up(headers_and_payload, 4) + fpdu_crc_bytes;
}

// The length of the DDP segment, and the whole size, of the FPDU that starts with these two bytes.
inline size_t segment_bytes_at(const std::byte* start) { return load_big<2>(start); }
inline size_t fpdu_bytes_at(const std::byte* start) {
  return fpdu_bytes_around(fpdu_length_bytes + segment_bytes_at(start));
}

bool has_good_crc(ConstBytes fpdu);

// Returns false, with the Terminate's cause in `error`, if the headers are invalid. `bytes` start
// at the length field; if they end early, as in a trace or a Terminate, so does the payload.
bool parse_fpdu(ConstBytes bytes, Fpdu& fpdu, TerminateCause& error);

// Writes the length and the headers. The caller adds the payload, and calls write_fpdu_crc().
void write_fpdu_headers(const Fpdu& fpdu, size_t payload_bytes, std::byte* out);
// `crc` is that of the first `summed_bytes`.
void write_fpdu_crc(Bytes fpdu, size_t summed_bytes = 0, uint32_t crc = 0);

// The fields of the request that this FPDU carries. The length is that of this FPDU's payload.
Request request_in(const Fpdu& fpdu, size_t payload_bytes);

}  // namespace urnic::protocol
