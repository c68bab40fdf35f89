// Decides whether the requests of a burst of posts wait for each other, to share a system call. The
// burst ends at the next poll of an empty CQ, or at the tick.
#pragma once

#include <optional>

#include "adapter/core/adaptive_backoff.hpp"
#include "base/scheduler.hpp"

namespace urnic::core {

class PostGatherer {
 public:
  explicit PostGatherer(const base::Scheduler& clock) : clock_(clock) {}

  bool in_burst() const { return posts_ != 0; }
  // Counts a post. Returns false if it, and all that wait, are to be sent now.
  bool may_hold();
  // Nothing waits any more.
  void on_sent() {
    posts_waiting_ = 0;
    waiting_since_ = never;
  }
  // Comes before the sending of what still waits.
  void end_burst();
  // When what waits should have gone.
  Time due() const { return waiting_since_ == never ? never : waiting_since_ + gather_time; }

 private:
  static constexpr Duration gather_time = 20us;

  const base::Scheduler& clock_;
  unsigned posts_ = 0;
  unsigned posts_waiting_ = 0;
  Time waiting_since_ = never;
  std::optional<bool> gathers_;
  bool is_streaming_ = false;  // The last burst was long, so the next has no prompt posts.
  AdaptiveBackoff backoff_;
};

}  // namespace urnic::core
