// Builds a QP's FPDUs in its pipe. Payload is copied there, so that the CRC covers exactly the
// bytes that are sent even if the program changes its own.
#pragma once

#include "adapter/core/queue_pair.hpp"
#include "adapter/transport/iwarp/engine/pipe.hpp"
#include "protocol/fpdu.hpp"
#include "protocol/trace_format.hpp"

namespace urnic::iwarp {

// The next MSN in each of DDP's untagged queues.
struct Msns : std::array<uint32_t, protocol::ddp_queue_count> {
  Msns() { fill(1); }
  uint32_t& of(protocol::DdpQueue queue) { return (*this)[raw(queue)]; }
};

class Framer {
 public:
  Framer(core::QueuePair& qp, Pipe& pipe);

  Pipe& pipe() const { return pipe_; }
  uint32_t max_payload_bytes() const { return max_payload_bytes_; }
  bool has_sent() const { return current_row_ != nullptr; }
  uint32_t next_msn(protocol::DdpQueue queue) { return msns_.of(queue); }
  // Whether the largest FPDU fits, with the Immediate Data that may follow it and a Terminate.
  bool has_room() const { return pipe_.room().size() >= max_payload_bytes_ + spare_bytes; }

  // Writes an FPDU's headers with the next MSN, and returns the place of its payload. The FPDU is
  // sent, and the MSN used, only if commit() follows.
  Bytes begin(protocol::Fpdu fpdu, size_t payload_bytes);
  // Copies a long payload and works out its CRC in one pass, where the CPU can. `from` may be null.
  bool copy_and_fold(Bytes payload, const std::byte* from, size_t offset);
  void commit();
  void add(const protocol::Fpdu& fpdu) {
    copy_bytes(begin(fpdu, fpdu.payload.size()).data(), fpdu.payload);
    commit();
  }

  // The engines run for a ShortReader.
  bool is_short = false;

  void record(trace::Kind kind, const protocol::RdmapRow& row, ConstBytes whole) const;

 private:
  static constexpr size_t spare_bytes = 256;

  core::QueuePair& qp_;
  Pipe& pipe_;
  uint32_t max_payload_bytes_;
  Msns msns_;
  Bytes current_;
  size_t summed_bytes_ = 0;  // Of the current FPDU, with their CRC.
  uint32_t crc_ = 0;
  const protocol::RdmapRow* current_row_ = nullptr;
  bool current_is_last_ = false;
};

}  // namespace urnic::iwarp
