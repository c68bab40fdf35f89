// How a reliable requester treats a path that loses packets: how many it has in flight, and how
// soon it suspects a loss that drew no NAK.
#pragma once

#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace urnic::roce {

inline constexpr uint32_t min_window_packets = 4;

// A loss costs go-back-N all that is in flight, so the window halves on one. It doubles with each
// round trip until the first loss or CNP, and grows slowly after that.
class CongestionWindow {
 public:
  explicit CongestionWindow(uint32_t ceiling) : ceiling_(ceiling) {}

  uint32_t packets() const { return packets_; }

  void on_acknowledged(uint32_t count) {
    if (packets_ >= ceiling_) return;
    acknowledged_ += count;
    if (starting_) {
      packets_ += std::exchange(acknowledged_, 0);
    } else if (acknowledged_ >= packets_) {
      acknowledged_ = 0;
      packets_ += packets_ / 16 + 1;
    }
  }

  void on_cnp() { starting_ = false; }

  // `in_use` may be less than packets(), where QPs share the port's window.
  void on_loss(uint32_t in_use) {
    starting_ = false;
    packets_ = std::max(in_use / 2, min_window_packets);
    acknowledged_ = 0;
  }

 private:
  uint32_t ceiling_;
  uint32_t packets_ = 32;
  uint32_t acknowledged_ = 0;
  bool starting_ = true;
};

// A lost last packet draws no NAK. Once a path has lost anything, the requester therefore times its
// round trips, and probes after a few of them instead of waiting for its timeout.
class TailLossProbe {
 public:
  bool in_use() const { return delay_ != 0ns; }
  Duration delay() const { return delay_; }

  void on_loss() {
    if (!in_use()) delay_ = 1ms;
    sampled_psn_ = none;
  }

  // An answer to a probe may be a late one to the first try, so it tells nothing about the time.
  void on_probe(uint64_t first_unsent_psn) {
    delay_ = std::min<Duration>(2 * delay_, 1h);
    first_clear_psn_ = first_unsent_psn;
  }

  bool wants_rtt_sample(uint64_t psn) const {
    return in_use() && sampled_psn_ == none && psn >= first_clear_psn_;
  }
  void start_rtt_sample(uint64_t psn, Time now) {
    sampled_psn_ = psn;
    sent_at_ = now;
  }

  bool samples_rtt_before(uint64_t psn) const { return sampled_psn_ < psn; }
  void finish_rtt_sample(Time now) {
    const Duration sample = now - sent_at_;
    smoothed_rtt_ = smoothed_rtt_ == 0ns ? sample : (7 * smoothed_rtt_ + sample) / 8;
    delay_ = 2 * smoothed_rtt_ + 50us;
    sampled_psn_ = none;
  }

  void cancel_rtt_sample() { sampled_psn_ = none; }

  // A NAK answers at once, which shows that probes need not back off.
  void on_nak() {
    first_clear_psn_ = 0;
    if (smoothed_rtt_ != 0ns) delay_ = 2 * smoothed_rtt_ + 50us;
  }

 private:
  static constexpr uint64_t none = UINT64_MAX;

  Duration delay_{};
  Duration smoothed_rtt_{};
  uint64_t sampled_psn_ = none;
  uint64_t first_clear_psn_ = 0;
  Time sent_at_{};
};

}  // namespace urnic::roce
