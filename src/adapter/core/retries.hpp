// The retry and RNR rules of a reliable requester, on any path.
#pragma once

#include "adapter/core/queue_pair.hpp"

namespace urnic::core {

inline constexpr uint8_t rnr_retry_for_ever = 7;

// The wait that an RNR NAK asks for. From 10 microseconds the codes rise by half and by a third in
// turn, and 0 is the longest.
constexpr Duration rnr_delay(uint8_t code) {
  if (code == 1) return 10us;
  const unsigned step = (code == 0 ? 32U : code) - 2;
  return (step % 2 == 0 ? 20us : 30us) * (1 << step / 2);
}

// The retransmission timeout (RTO), or nothing if it is infinite. As on hardware, it has a minimum.
inline std::optional<Duration> rto_of(const QueuePair& qp) {
  constexpr uint8_t shortest_exponent = 10;
  if (qp.attributes().timeout == 0) return std::nullopt;
  return timeout_of_exponent(std::max(qp.attributes().timeout, shortest_exponent));
}

// How many RTOs pass before the oldest WQE fails.
inline unsigned tries_of(const QueuePair& qp) { return qp.attributes().retry_cnt + 1U; }

// Whether its retries last so long that a peer which has gone is worth telling of sooner.
inline bool waits_long(const QueuePair& qp) {
  const std::optional<Duration> timeout = rto_of(qp);
  return !timeout || *timeout * tries_of(qp) > 2s;
}
inline constexpr Duration silence_interval = 250ms;

class Retries {
 public:
  // `requester` is scheduled when an RNR wait ends.
  Retries(QueuePair& qp, base::Task& requester)
      : qp_(qp), rnr_timer_(qp.nic().scheduler, [&requester] { requester.schedule(); }) {}

  // During an RNR wait nothing is sent or resent, and no RTO runs.
  bool in_rnr_wait() const { return rnr_timer_.running(); }

  // These two fail the oldest WQE and return false once their count is spent.
  bool on_timeout() { return ++timeouts_ < tries_of(qp_) || fail(Failure::retries_exceeded); }
  // An RNR NAK shows that the peer is there, so it renews the count of timeouts.
  bool on_rnr_nak(uint8_t timer_code, Route route) {
    assert(!in_rnr_wait());
    qp_.count(route == Route::direct ? Counter::direct_rnr_waits : Counter::wire_rnr_waits);
    const Time now = qp_.nic().scheduler.now();
    if (rnr_naks_ == 0) first_rnr_at_ = now;
    qp_.nic().error_observer->on_rnr(qp_, now - first_rnr_at_);
    timeouts_ = 0;
    const uint8_t allowed = qp_.attributes().rnr_retry;
    if (rnr_naks_++ >= allowed && allowed != rnr_retry_for_ever)
      return fail(Failure::rnr_retries_exceeded);
    const Duration delay = rnr_delay(timer_code & 0x1f);
    qp_.nic().notify(&QueueObserver::on_rnr_wait, qp_, delay);
    rnr_timer_.start(delay);
    return true;
  }

  // Any progress renews both counts and ends an RNR wait. So does a QP that stops.
  void reset() {
    rnr_naks_ = timeouts_ = 0;
    rnr_timer_.stop();
  }

 private:
  bool fail(Failure failure) {
    qp_.sends().fail_oldest(failure);
    return false;
  }

  QueuePair& qp_;
  base::Timer rnr_timer_;
  uint32_t timeouts_ = 0;
  uint64_t rnr_naks_ = 0;
  Time first_rnr_at_{};
};

}  // namespace urnic::core
