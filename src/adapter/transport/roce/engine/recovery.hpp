// Loss recovery for a reliable requester: the congestion window, and the tail loss probe.
#pragma once

#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace urnic::roce {

inline constexpr uint32_t min_window_packets = 4;

// Go-back-N resends all that is in flight, so the window halves on a loss. It doubles with each
// round trip until the first loss or CNP, and grows slowly after that.
class CongestionWindow {
 public:
  explicit CongestionWindow(uint32_t ceiling) : ceiling_(ceiling) {}

  uint32_t packets() const { return packets_; }
  uint32_t ceiling() const { return ceiling_; }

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

// A lost last packet causes no NAK. Once a path has lost anything, the requester therefore measures
// the RTT, and resends after about two RTTs instead of waiting for the RTO.
class TailLossProbe {
 public:
  bool in_use() const { return delay_ != 0ns; }
  Duration delay() const { return delay_; }

  void on_loss() {
    if (!in_use()) delay_ = 1ms;
    sampled_psn_ = none;
  }

  // An ACK after a probe may be for the first transmission, so it gives no RTT sample (Karn's
  // rule).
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

  // A NAK shows that the path works, so the probe interval need not back off.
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
