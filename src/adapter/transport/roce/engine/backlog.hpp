// Limits what UC and UD have sent to a local peer's socket since the peer last found it empty.
//
// A peer may take the last packet and not read again, so it never finds the socket empty. A sender
// that waits therefore lets single packets go at doubling intervals, as TCP's persist timer does.
#pragma once

#include "adapter/core/limits.hpp"
#include "base/scheduler.hpp"

namespace urnic::roce {

class Backlog {
 public:
  // Whether `bytes` may go now, which then count as sent. `drains` is the peer's count of the times
  // that it has found the socket empty. `clock` is read only while the backlog is at `limit_bytes`.
  bool admits(size_t bytes, size_t limit_bytes, uint32_t drains, const base::Scheduler& clock) {
    if (drains != drains_seen_) {
      *this = {};
      drains_seen_ = drains;
    }
    if (bytes_ < limit_bytes) {
      bytes_ += bytes;
      return true;
    }
    const Time now = clock.now();
    full_since_ = std::min(full_since_, now);
    const Duration waited = now - full_since_;
    if (waited < probe_after_) return false;
    // Past the pause every packet is a probe, so a stopped peer holds up nothing more.
    probe_after_ = std::min(2 * waited, core::limits::datagram_pause);
    return true;
  }

 private:
  uint32_t drains_seen_ = 0;
  size_t bytes_ = 0;
  Time full_since_ = never;
  Duration probe_after_ = 1ms;
};

}  // namespace urnic::roce
