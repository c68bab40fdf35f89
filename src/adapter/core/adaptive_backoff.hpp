// Decides whether to hold a packet back because the program is likely to call again soon. A correct
// prediction saves a system call and a wrong one adds a delay, so each wrong one doubles the
// back-off.
#pragma once

#include <algorithm>

namespace urnic::core {

class AdaptiveBackoff {
 public:
  // Returns false while backing off, and counts the back-off down.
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

}  // namespace urnic::core
