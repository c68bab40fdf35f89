// The layout of a trace file, for its writer and its reader. docs/trace-format.md is its contract:
// numbers keep their meaning, and a body only ever grows at its end.
#pragma once

#include <array>

#include "base/address.hpp"
#include "base/request.hpp"

namespace urnic::trace {

inline constexpr std::array<char, 8> file_magic{'U', 'R', 'N', 'I', 'C', 'T', 'R', 'C'};
inline constexpr uint32_t format_version = 1;
inline constexpr uint32_t chunk_bytes = 64 * 1024;
// Chunks are aligned, so that each can be one piece of the page cache.
inline constexpr uint32_t file_header_bytes = chunk_bytes;
inline constexpr size_t record_alignment = 8;
inline constexpr size_t max_text_bytes = 4096;

struct FileHeader {
  std::array<char, 8> magic = file_magic;
  uint32_t version = format_version;
  uint32_t reserved = 0;
};

// A chunk has one writer. Its records follow this, up to the first of kind `none`.
struct ChunkHeader {
  uint64_t writer = 0;
};

enum class Kind : uint8_t {
  none,
  process,
  full,
  qp_state,
  posted,
  fetched,
  completed,
  receive_posted,
  receive_completed,
  polled,
  packet_sent,
  packet_received,
  discarded,
  accessed,
  refused,
  piece_sent,
  piece_taken,
  piece_answered,
  copied,
  timer,
  cm_sent,
  cm_received,
  fault,
  explanation,
  fpdu_sent,
  fpdu_received,
  stream_sent,
  stream_received,
};

struct RecordHeader {
  Kind kind = Kind::none;
  uint8_t detail = 0;
  uint16_t bytes = 0;  // With this header, and without the padding.
  Qpn qp{};
  int64_t time_ns = 0;  // Since the Unix epoch.
};

// The detail of `process` is a Transport. The body is followed by the process's name and the
// host's, with a zero byte after each. Among several devices or pretend hosts, the device's
// follows.
struct ProcessBody {
  uint64_t clock = 0;   // Equal for processes that read the same clock.
  uint64_t fabric = 0;  // Equal for those whose local QP numbers mean the same.
  std::array<Address, 2> addresses{};
  uint32_t pid = 0;
  uint32_t reserved = 0;
};

// The detail of `qp_state` is an ibv_qp_state, or this.
inline constexpr uint8_t qp_destroyed = 0xff;

struct QpBody {
  Address peer_address{};
  Qpn peer{};
  uint16_t mtu = 0;
  Service service{};
  uint8_t peer_is_local = 0;
};

// The detail of `posted` is an Operation, or one of these.
inline constexpr uint8_t work_bind = 0x80;
inline constexpr uint8_t work_invalidate = 0x81;

struct PostedBody {
  static constexpr uint8_t signalled = 1 << 0;
  static constexpr uint8_t inlined = 1 << 1;
  static constexpr uint8_t solicited = 1 << 2;
  static constexpr uint8_t fenced = 1 << 3;

  uint64_t wr_id = 0;
  uint64_t address = 0;
  uint32_t position = 0;  // In the send queue. Later records name the request by it.
  uint32_t length = 0;
  Key rkey{};
  Tag tag_kind{};
  uint8_t flags = 0;
  uint16_t reserved = 0;
};

// Of `fetched`, `completed`, `copied`, `accessed`, `piece_taken` and `piece_answered`.
struct ProgressBody {
  uint32_t position = 0;
  uint32_t bytes = 0;
};

// Of `receive_posted`, `receive_completed` and `polled`.
struct WorkBody {
  uint64_t wr_id = 0;
};

// Followed by the packet's transport headers. `fault` has a BTH there, and then its kind as text.
struct PacketBody {
  Address peer{};
  uint32_t bytes = 0;  // From the BTH to the ICRC, or of a whole FPDU.
};

// The detail of `discarded`: why the packet that came last was not carried out.
enum class Discard : uint8_t { none, duplicate, out_of_sequence, bad_icrc, no_qp, stale };

struct PieceBody {
  uint32_t position = 0;
  uint32_t bytes = 0;
  uint32_t ring_position = 0;
};

// The detail of `timer`.
enum class Timer : uint8_t { rnr_wait, timeout, probe, silence };

struct TimerBody {
  int64_t duration_ns = 0;  // The length of a wait that begins now.
};

// The detail of `cm_sent` and `cm_received` is the message's attribute id.
struct CmBody {
  Address peer{};
  uint64_t service_id = 0;
  uint32_t local_id = 0;
  uint32_t remote_id = 0;
  uint32_t starting_psn = 0;
  uint32_t reason = 0;
};

// The detail of `stream_sent` and `stream_received`: a step in an iWARP connection's life.
enum class StreamStep : uint8_t { request, reply, rejection, close, reset };

struct StreamBody {
  Address peer{};
  uint16_t own_port = 0;
  uint16_t peer_port = 0;
  uint16_t ird = 0;
  uint16_t ord = 0;
  uint8_t revision = 0;
  uint8_t peer_to_peer = 0;
  uint16_t private_bytes = 0;
};

static_assert(sizeof(RecordHeader) == 16 && sizeof(ProcessBody) == 56 && sizeof(QpBody) == 24 &&
              sizeof(PostedBody) == 32 && sizeof(PacketBody) == 20 && sizeof(CmBody) == 40 &&
              sizeof(StreamBody) == 28);

}  // namespace urnic::trace
