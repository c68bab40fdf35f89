// Puts the captured segments of one direction of a TCP connection in order, each byte once.
#pragma once

#include <map>

#include "tools/view/input/dissect.hpp"
#include "tools/view/input/mpa_reader.hpp"

namespace urnic::view {

class TcpFlow {
 public:
  explicit TcpFlow(Story& story) : reader_(story) {}

  void take(const TcpSegment& segment, Instant time, uint8_t vantage);
  // Stops waiting for missing bytes, the oldest first, until it holds no more than this.
  void give_up_gaps(size_t bytes_to_hold);
  // Leaves in the reader all that will ever be known.
  void finish();

  // Whether this SYN belongs to a later connection between the same ports.
  bool is_replaced_by(const TcpSegment& syn, Instant time, uint8_t vantage) const;
  size_t held_bytes() const { return held_bytes_; }
  MpaReader& reader() { return reader_; }

 private:
  // It came ahead of a gap.
  struct Held {
    std::vector<std::byte> front;
    size_t size = 0;
    Instant time = 0;

    size_t cost() const;
  };

  void hold(int64_t place, ConstBytes front, size_t size, Instant time);
  void deliver(int64_t place, ConstBytes front, size_t size, Instant time);
  void deliver_held();
  void mark_resent();

  MpaReader reader_;
  // Places count the bytes from the sequence number `origin_`.
  std::optional<uint32_t> origin_;
  int64_t next_ = 0;
  int64_t latest_ = 0;
  uint8_t vantage_ = 0;  // Where it was first seen. A copy from elsewhere is no retransmission.
  std::multimap<int64_t, Held> held_;
  size_t held_bytes_ = 0;
  std::vector<std::pair<int64_t, int64_t>> resent_;  // From, to
  std::optional<Instant> closed_at_;
  int64_t closed_behind_ = 0;
  std::optional<Instant> reset_at_;
};

}  // namespace urnic::view
