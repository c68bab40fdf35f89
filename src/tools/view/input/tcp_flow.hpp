// Reassembles one direction of a TCP connection from its captured segments.
#pragma once

#include <map>

#include "tools/view/input/dissect.hpp"
#include "tools/view/input/mpa_reader.hpp"

namespace urnic::view {

class TcpFlow {
 public:
  explicit TcpFlow(Recording& recording) : reader_(recording) {}

  void take(const TcpSegment& segment, Timestamp time, uint8_t capture_point);
  // Skips gaps, the oldest first, until at most `bytes_to_hold` are buffered.
  void skip_gaps(size_t bytes_to_hold);
  // Skips all gaps, and passes the remaining bytes to the reader.
  void finish();

  // Whether this SYN belongs to a later connection between the same ports.
  bool is_replaced_by(const TcpSegment& syn, Timestamp time, uint8_t capture_point) const;
  size_t held_bytes() const { return held_bytes_; }
  MpaReader& reader() { return reader_; }

 private:
  struct OutOfOrderSegment {
    std::vector<std::byte> front;
    size_t size = 0;
    Timestamp time = 0;

    size_t cost() const;
  };

  void hold(int64_t offset, ConstBytes front, size_t size, Timestamp time);
  void deliver(int64_t offset, ConstBytes front, size_t size, Timestamp time);
  void deliver_held();
  void mark_resent();

  MpaReader reader_;
  // Offsets count bytes from the sequence number `origin_`.
  std::optional<uint32_t> origin_;
  int64_t next_ = 0;
  int64_t latest_ = 0;
  // Where the flow was first seen. A copy captured elsewhere is no retransmission.
  uint8_t capture_point_ = 0;
  std::multimap<int64_t, OutOfOrderSegment> held_;
  size_t held_bytes_ = 0;
  std::vector<std::pair<int64_t, int64_t>> resent_;  // Ranges of offsets.
  std::optional<Timestamp> closed_at_;
  int64_t fin_offset_ = 0;
  std::optional<Timestamp> reset_at_;
};

}  // namespace urnic::view
