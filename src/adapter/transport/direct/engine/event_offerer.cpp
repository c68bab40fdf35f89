#include "adapter/transport/direct/engine/event_offerer.hpp"

namespace urnic::direct {
namespace {

constexpr Duration count_timeout = 100ms;

}  // namespace

EventOfferer::EventOfferer(base::Scheduler& scheduler, fabric::EventOffer& offer, uint32_t channel,
                           std::function<void()> post, uint32_t events_until_open)
    : offer_(offer),
      channel_(channel),
      events_until_open_(events_until_open),
      count_timer_(scheduler, [this, post = std::move(post)] {
        if (!stop_waiting()) post();
      }) {
  offer_.store({State::closed, channel_});
}

bool EventOfferer::stop_waiting() {
  count_timer_.stop();
  if (offer_.move({State::taken, channel_}, State::closed)) return false;
  offer_.store({State::closed, channel_});
  return true;
}

void EventOfferer::on_arm(const core::CompletionQueue& cq) {
  if (count_timer_.running() && offer_.load().state == State::posted) stop_waiting();
  const fabric::EventOffer::Value seen = offer_.load();
  if (seen.state < State::taken)
    offer_.move(seen, events_until_open_ == 0 && cq.notifies_next() ? State::open : State::closed);
}

bool EventOfferer::on_notify(bool count_was_read) {
  if (events_until_open_ != 0) --events_until_open_;
  if (count_timer_.running()) return false;
  for (;;) {
    const fabric::EventOffer::Value seen = offer_.load();
    if (seen.state == State::taken && !count_was_read) {
      count_timer_.start(count_timeout);
      return true;
    }
    if (offer_.move(seen, State::unarmed)) return seen.state >= State::taken;
  }
}

bool EventOfferer::is_taken() const {
  return offer_.load().state >= State::taken && !count_timer_.running();
}

bool EventOfferer::close() {
  for (;;) {
    const fabric::EventOffer::Value seen = offer_.load();
    if (offer_.move(seen, State::closed))
      return seen.state >= State::taken && !count_timer_.running();
  }
}

}  // namespace urnic::direct
