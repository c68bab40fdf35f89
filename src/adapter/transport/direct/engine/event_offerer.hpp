// A CQ's side of its event offer, which fabric/event_offer.hpp describes. It needs the adapter's
// lock.
#pragma once

#include "adapter/core/completion_queue.hpp"
#include "fabric/event_offer.hpp"

namespace urnic::direct {

class EventOfferer {
 public:
  // `post` adds 1 to the completion channel's eventfd.
  EventOfferer(base::Scheduler& scheduler, fabric::EventOffer& offer, uint32_t channel,
               std::function<void()> post, uint32_t events_until_open = events_before_first_offer);
  EventOfferer(const EventOfferer&) = delete;
  ~EventOfferer() { close(); }

  void on_arm(const core::CompletionQueue& cq);
  // The CQ raises its event. Returns true if a peer adds the count for it. With `count_was_read`,
  // the caller has read a count that no event stood for.
  bool on_notify(bool count_was_read);

  // Whether a peer has promised an event that the CQ has not raised.
  bool is_taken() const;
  // The promised CQE did not come, so the event will be a spurious one.
  void back_off() { events_until_open_ = events_after_a_miss; }
  // Returns whether a peer has added, or is about to add, a count that no event stands for.
  bool close();

 private:
  using State = fabric::EventOffer::State;

  // An offer costs the peer a descriptor and risks a spurious event, so only a program that lives
  // on events gets one.
  static constexpr uint32_t events_before_first_offer = 16;
  static constexpr uint32_t events_after_a_miss = 256;

  // Ends the wait for a peer's count. Returns whether the count has come.
  bool stop_waiting();

  fabric::EventOffer& offer_;
  uint32_t channel_;
  uint32_t events_until_open_;
  // It runs from an event until the peer has added its count, in case the peer stops or dies first.
  base::Timer count_timer_;
};

}  // namespace urnic::direct
