// Tells a burst of short READs and WRITEs from a ping-pong.
//
// One alone is quickest by cross-memory attach, which needs nothing of the peer. A burst is quicker
// through the ring, although the peer's progress thread may have to wake first.
#pragma once

#include "base/scheduler.hpp"

namespace urnic::direct {

class BurstDetector {
 public:
  explicit BurstDetector(const base::Scheduler& scheduler) : scheduler_(scheduler) {}

  // These two surround a copy by cross-memory attach.
  void before_copy(bool has_unpolled_cqes) {
    const bool may_have_waited = was_signalled_ && !has_unpolled_cqes;
    length_ = !may_have_waited && scheduler_.now() - copied_at_ < max_gap ? length_ + 1 : 0;
  }
  void after_copy(bool is_signalled) {
    was_signalled_ = is_signalled;
    copied_at_ = scheduler_.now();
  }
  void on_ring_request() { ++length_; }

  // For a request with none in flight. The count starts again, so the ring stays the choice only
  // while many requests follow each time before it has drained.
  bool take_burst() {
    if (length_ < min_length) return false;
    length_ = 0;
    return true;
  }

 private:
  // No peer answers this soon.
  static constexpr Duration max_gap = 700ns;
  // So many copies take about as long as waking a thread.
  static constexpr uint64_t min_length = 16;

  const base::Scheduler& scheduler_;
  uint64_t length_ = 0;
  Time copied_at_{};
  bool was_signalled_ = true;
};

}  // namespace urnic::direct
