// Finds the MPA frame and the FPDUs in one direction of a TCP stream. The stream may be of any
// protocol, may start anywhere, and may lack bytes. It keeps at most one FPDU and one segment.
#pragma once

#include "protocol/mpa.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

class MpaReader {
 public:
  struct Tally {
    uint64_t missed_bytes = 0;  // In gaps.
    uint64_t unread_bytes = 0;  // Of no FPDU that was found, with those in gaps.
    uint64_t unchecked = 0;     // FPDUs that were not captured whole.
    uint64_t good_crcs = 0;
    uint64_t malformed = 0;
  };

  explicit MpaReader(Story& story) : story_(story) {}

  // The next `size` bytes, of which `front` was captured.
  void take(ConstBytes front, size_t size, Instant time);
  // The next bytes are in no captured segment.
  void miss(size_t size);
  void finish();
  void add_ending(trace::StreamStep ending, Instant time);

  bool has_found_iwarp() const { return !steps_.empty(); }
  // Without its private data.
  const std::optional<protocol::MpaFrame>& frame() const { return frame_; }
  const Tally& tally() const { return tally_; }
  // Every FPDU whose CRC does not match is marked, whether or not the stream has CRCs.
  std::deque<Step>& steps() { return steps_; }

 private:
  // The next three return how many bytes they are done with, or 0 to wait for more.
  size_t read_fpdu(ConstBytes bytes);
  size_t hunt(ConstBytes bytes, bool may_wait);
  size_t read_frame(ConstBytes bytes, const protocol::MpaFrame& frame);

  size_t drain(ConstBytes bytes, bool may_wait);
  void drain_buffer(bool may_wait);
  void pass_over(size_t size);
  bool starts_with_fpdu(ConstBytes front, size_t size) const;
  bool proves_itself(ConstBytes fpdu);
  Step* add_fpdu(ConstBytes front);
  void leave_unread(size_t size);

  Story& story_;
  std::deque<Step> steps_;
  std::optional<protocol::MpaFrame> frame_;
  Tally tally_;
  std::vector<std::byte> buffer_;
  uint64_t place_ = 0;   // Of the first byte that is not done with.
  size_t owed_ = 0;      // The rest of an FPDU that was not captured whole.
  uint64_t unread_ = 0;  // Since the latest FPDU.
  uint64_t bytes_tried_ = 0;
  bool is_in_step_ = false;  // The next byte is known to start an FPDU.
  Instant time_ = 0;
};

}  // namespace urnic::view
