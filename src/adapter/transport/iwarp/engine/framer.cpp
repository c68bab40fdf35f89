#include "adapter/transport/iwarp/engine/framer.hpp"

#include "adapter/diagnostics/trace/trace.hpp"
#include "protocol/crc32.hpp"
#include "protocol/crc32c.hpp"

namespace urnic::iwarp {
namespace {

// An FPDU should fit a TCP segment. Up to this size it also stays in the cache from copy to CRC.
uint32_t payload_fitting(size_t segment_bytes) {
  constexpr size_t overhead =
      protocol::row_of(protocol::Rdmap::send).header_bytes() + protocol::fpdu_crc_bytes;
  constexpr size_t most = 32 * 1024;
  return static_cast<uint32_t>(std::clamp<size_t>(segment_bytes, 128, most + overhead) - overhead) &
         ~3U;
}

}  // namespace

Framer::Framer(core::QueuePair& qp, Pipe& pipe)
    : qp_(qp), pipe_(pipe), max_payload_bytes_(payload_fitting(pipe.segment_bytes())) {}

Bytes Framer::begin(protocol::Fpdu fpdu, size_t payload_bytes) {
  current_row_ = &fpdu.row();
  current_is_last_ = fpdu.is_last;
  if (!current_row_->is_tagged()) fpdu.msn = msns_.of(current_row_->queue);
  const Bytes room = pipe_.room();
  const size_t size = protocol::fpdu_bytes_around(current_row_->header_bytes() + payload_bytes);
  assert(size <= room.size());
  current_ = room.first(size);
  summed_bytes_ = crc_ = 0;
  protocol::write_fpdu_headers(fpdu, payload_bytes, current_.data());
  return current_.subspan(current_row_->header_bytes(), payload_bytes);
}

bool Framer::copy_and_fold(Bytes payload, const std::byte* from, size_t offset) {
  using protocol::FoldedBytes;
  constexpr size_t min_bytes = 4 * FoldedBytes::stride_bytes;
  if (from == nullptr || payload.size() < min_bytes || !FoldedBytes::is_supported()) return false;
  const size_t head = payload.size() % FoldedBytes::stride_bytes;
  const size_t header_bytes = current_row_->header_bytes();
  FoldedBytes folded;
  if (!core::guarded_copy(payload.data(), from + offset, head) ||
      !core::guarded_copy_and_fold(&payload[head], from + offset + head, payload.size() - head,
                                   FoldedBytes::castagnoli_factors.data(), &folded,
                                   ~protocol::crc32c(current_.first(header_bytes + head)))) {
    return false;
  }
  summed_bytes_ = header_bytes + payload.size();
  crc_ = protocol::crc32c(folded.vectors, UINT32_MAX);
  return true;
}

void Framer::commit() {
  protocol::write_fpdu_crc(current_, summed_bytes_, crc_);
  if (current_is_last_ && !current_row_->is_tagged()) ++msns_.of(current_row_->queue);
  qp_.count(core::Counter::wire_packets_sent);
  qp_.count(core::Counter::wire_octets_sent, current_.size());
  record(trace::Kind::fpdu_sent, *current_row_, current_);
  pipe_.commit(current_.size());
}

void Framer::record(trace::Kind kind, const protocol::RdmapRow& row, ConstBytes whole) const {
  if (!trace::on()) return;
  // A Terminate's payload is the headers of the failed FPDU, so the trace keeps it too.
  const size_t quote_bytes =
      row.queue == protocol::DdpQueue::terminates ? protocol::max_fpdu_header_bytes : 0;
  const size_t end = protocol::fpdu_length_bytes + protocol::segment_bytes_at(whole.data());
  trace::fpdu(kind, qp_.number(), pipe_.flow().destination, whole,
              std::min(row.header_bytes() + quote_bytes, end));
}

}  // namespace urnic::iwarp
