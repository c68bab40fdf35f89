// Decides how soon a thread that waits for a packet lets others have its core.
//
// If other threads wait in the same way, yielding at once costs microseconds and spinning costs
// hundreds. If one computes, each yield gives it a whole time slice. How long the last yield took
// tells the two apart.
#pragma once

#include <algorithm>
#include <atomic>

#include "base/time.hpp"

namespace urnic::runtime {

inline constexpr uint32_t max_polls_between_yields = 256;

class YieldTuner {
 public:
  bool is_due(uint32_t empty_polls) const { return (empty_polls & (interval() - 1)) == 0; }

  // It needs no lock.
  void on_yield(Duration taken) {
    uint32_t next = 1;
    if (taken < alone) next = std::min(2 * interval(), max_polls_between_yields);
    if (taken > time_slice) next = max_polls_between_yields;
    if (next != interval()) interval_.store(next, std::memory_order_relaxed);
  }

 private:
  // No other thread has run in so short a time.
  static constexpr Duration alone = 1500ns;
  static constexpr Duration time_slice = 500us;

  uint32_t interval() const { return interval_.load(std::memory_order_relaxed); }

  std::atomic<uint32_t> interval_ = max_polls_between_yields;
};

}  // namespace urnic::runtime
