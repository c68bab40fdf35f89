// Finds the MPA frame and the FPDUs in one direction of a TCP stream. The stream may be of any
// protocol, may start anywhere, and may lack bytes. It keeps at most one FPDU and one segment.
#pragma once

#include "protocol/mpa.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

class MpaReader {
 public:
  struct Counts {
    uint64_t missed_bytes = 0;  // Bytes that the capture lacks.
    uint64_t unread_bytes = 0;  // Bytes outside any FPDU found, including the missed ones.
    uint64_t unchecked = 0;     // FPDUs that were not captured whole.
    uint64_t good_crcs = 0;
    uint64_t malformed = 0;
  };

  explicit MpaReader(Recording& recording) : recording_(recording) {}

  // Takes the next `size` bytes, of which `front` was captured.
  void take(ConstBytes front, size_t size, Timestamp time);
  // Skips `size` bytes that no captured segment holds.
  void miss(size_t size);
  void finish();
  void add_close(trace::StreamStep how, Timestamp time);

  bool has_found_iwarp() const { return !steps_.empty(); }
  // The MPA request or reply, without its private data.
  const std::optional<protocol::MpaFrame>& frame() const { return frame_; }
  const Counts& counts() const { return counts_; }
  // Every FPDU whose CRC does not match is marked, whether or not the stream has CRCs.
  std::deque<Step>& steps() { return steps_; }

 private:
  // These three return how many bytes they consumed, or 0 to wait for more.
  size_t read_fpdu(ConstBytes bytes);
  size_t resynchronize(ConstBytes bytes, bool may_wait);
  size_t read_frame(ConstBytes bytes, const protocol::MpaFrame& frame);

  size_t drain(ConstBytes bytes, bool may_wait);
  void drain_buffer(bool may_wait);
  void skip_unknown(size_t size);
  bool starts_with_fpdu(ConstBytes front, size_t size) const;
  bool is_confirmed_fpdu(ConstBytes fpdu);
  Step* add_fpdu(ConstBytes front);
  void count_unread(size_t size);

  Recording& recording_;
  std::deque<Step> steps_;
  std::optional<protocol::MpaFrame> frame_;
  Counts counts_;
  std::vector<std::byte> buffer_;
  uint64_t offset_ = 0;       // The stream offset of the first unconsumed byte.
  size_t bytes_to_skip_ = 0;  // The rest of an FPDU that was not captured whole.
  uint64_t unread_ = 0;       // Unread bytes since the latest FPDU.
  uint64_t crc_bytes_checked_ = 0;
  bool is_synchronized_ = false;  // The next byte is known to start an FPDU.
  Timestamp time_ = 0;
};

}  // namespace urnic::view
