// How long and how often a reliable requester tries again, on any path.
#pragma once

#include "nic/queue_pair.hpp"

namespace urnic::nic {

// The wait that an RNR NAK asks for. From 10 microseconds the codes rise by half and by a third in
// turn, and 0 is the longest.
constexpr Duration rnr_delay(uint8_t code) {
  if (code == 1) return 10us;
  const unsigned step = (code == 0 ? 32U : code) - 2;
  return (step % 2 == 0 ? 20us : 30us) * (1 << step / 2);
}

class RetryBudget {
 public:
  explicit RetryBudget(const QueuePair& qp) : attributes_(qp.attributes()) {}

  // Nothing if the QP waits for ever. Like hardware, urnic has a shortest timeout.
  std::optional<Duration> timeout() const {
    constexpr uint8_t shortest_exponent = 10;
    if (attributes_.timeout == 0) return std::nullopt;
    return timeout_of_exponent(std::max(attributes_.timeout, shortest_exponent));
  }

  // Each returns whether another try is allowed.
  bool spend_on_timeout() { return timeouts_++ < attributes_.retry_cnt; }
  bool spend_on_rnr() {
    constexpr uint8_t for_ever = 7;
    timeouts_ = 0;
    return attributes_.rnr_retry == for_ever || rnr_naks_++ < attributes_.rnr_retry;
  }

  // Progress starts both counts afresh.
  void refill() { timeouts_ = rnr_naks_ = 0; }

 private:
  const ibv_qp_attr& attributes_;
  uint8_t timeouts_ = 0;
  uint8_t rnr_naks_ = 0;
};

}  // namespace urnic::nic
