// How long and how often a reliable requester tries again, on any path.
#pragma once

#include "adapter/core/queue_pair.hpp"

namespace urnic::core {

// The wait that an RNR NAK asks for. From 10 microseconds the codes rise by half and by a third in
// turn, and 0 is the longest.
constexpr Duration rnr_delay(uint8_t code) {
  if (code == 1) return 10us;
  const unsigned step = (code == 0 ? 32U : code) - 2;
  return (step % 2 == 0 ? 20us : 30us) * (1 << step / 2);
}

// Nothing if the QP waits for ever. Like hardware, urnic has a shortest timeout.
inline std::optional<Duration> rto_of(const QueuePair& qp) {
  constexpr uint8_t shortest_exponent = 10;
  if (qp.attributes().timeout == 0) return std::nullopt;
  return timeout_of_exponent(std::max(qp.attributes().timeout, shortest_exponent));
}

class RetryBudget {
 public:
  explicit RetryBudget(QueuePair& qp) : qp_(qp) {}

  // Each returns whether another try is allowed.
  bool spend_on_timeout() { return timeouts_++ < qp_.attributes().retry_cnt; }
  bool spend_on_rnr() {
    constexpr uint8_t for_ever = 7;
    const Time now = qp_.nic().scheduler.now();
    if (rnr_naks_ == 0) first_rnr_at_ = now;
    qp_.nic().error_observer->on_rnr(qp_, now - first_rnr_at_);
    timeouts_ = 0;
    return rnr_naks_++ < qp_.attributes().rnr_retry || qp_.attributes().rnr_retry == for_ever;
  }

  // Progress starts both counts afresh.
  void refill() { rnr_naks_ = timeouts_ = 0; }

 private:
  QueuePair& qp_;
  uint8_t timeouts_ = 0;
  uint64_t rnr_naks_ = 0;
  Time first_rnr_at_{};
};

}  // namespace urnic::core
