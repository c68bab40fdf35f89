// The rate limiter: a token bucket that delays an engine's task until it may send again.
#pragma once

#include "base/scheduler.hpp"

namespace urnic::core {

struct Rate {
  double bits_per_second = 0;  // 0 is no limit.
  double burst_bytes = 0;

  bool limits() const { return bits_per_second != 0; }

  // A rate whose bursts last for `burst_time`.
  static Rate of(double bits_per_second, Duration burst_time) {
    return {bits_per_second,
            bits_per_second / 8 * std::chrono::duration<double>(burst_time).count()};
  }
};

inline const Rate& slower(const Rate& left, const Rate& right) {
  return !right.limits() || (left.limits() && left.bits_per_second < right.bits_per_second) ? left
                                                                                            : right;
}

class Pacer {
 public:
  Pacer(base::Scheduler& scheduler, base::Task& turn)
      : scheduler_(scheduler), timer_(scheduler, [&turn] { turn.schedule(); }) {}

  // Whether the next piece may be sent now. If not, the task is scheduled for when it may.
  bool admits(const Rate& rate) { return !rate.limits() || refill(rate); }
  void spend(const Rate& rate, size_t bytes) {
    if (rate.limits()) credit_bytes_ -= static_cast<double>(bytes);
  }

  bool holds_back() const { return timer_.running(); }
  void stop() { timer_.stop(); }

 private:
  bool refill(const Rate& rate);

  base::Scheduler& scheduler_;
  base::Timer timer_;
  Time refilled_at_{};
  double credit_bytes_ = 0;  // A piece may overdraw it.
};

}  // namespace urnic::core
