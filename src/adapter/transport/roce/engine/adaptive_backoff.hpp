// Whether to keep a packet back, on the guess that the program is about to call again. A right
// guess saves a system call and a wrong one costs a delay, so each wrong one doubles the pause
// before the next.
#pragma once

#include <algorithm>

namespace urnic::roce {

class AdaptiveBackoff {
 public:
  // Each call that says no shortens the pause.
  bool should_try() {
    if (pause_left_ == 0) return true;
    --pause_left_;
    return false;
  }

  void on_success() { pause_ = pause_ * 7 / 8; }
  void on_failure() { pause_left_ = pause_ = std::min(2 * pause_ + 1, max_pause); }

 private:
  static constexpr unsigned max_pause = 1024;

  unsigned pause_ = 0;
  unsigned pause_left_ = 0;
};

}  // namespace urnic::roce
