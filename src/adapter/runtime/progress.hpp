// Who runs the adapter, and when.
//
// A hand-off between threads costs ten microseconds, so a thread that posts or polls does the work
// itself. The adapter's own thread covers for it. While the program keeps polling, that thread only
// wakes on a slow tick to see that it still does; otherwise it sleeps on the sockets and doorbells.
//
// Everything here but `tick_is_owed_` is guarded by the adapter's lock.
#pragma once

#include <thread>

#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/wire_transport.hpp"
#include "base/lock.hpp"

namespace urnic::runtime {

class Progress {
 public:
  Progress(base::Lock& lock, core::Nic& nic, base::Poller& poller, transport::WireTransport& wire,
           direct::ChannelSet& channels, fabric::SharedState& shared_state);
  // Must be called without the lock.
  ~Progress();

  // The program found a CQ empty.
  void poll();
  // The end of any poll of a CQ. Returns whether the caller should let other threads run.
  bool note_poll(bool found_completions);
  // The program is about to sleep until an event comes.
  void note_arming();
  // The end of any call that may have given the engines work.
  void finish_call();

 private:
  struct Sleep {
    Time until;
    bool watches_sockets;
  };

  // Why the thread woke.
  enum class Cause : uint8_t { poller, tick, other };

  struct Work {
    bool for_local_peers = false;
    bool on_packets = false;
    bool on_tasks = false;

    bool any() const { return for_local_peers || on_packets || on_tasks; }
  };

  Work work(bool thorough);
  void hand_over();
  void wake_thread();

  void run_thread();
  Cause take_lock(Cause cause);
  Sleep take_step(bool poller_is_ready);
  Sleep plan_sleep(bool worked, bool served_a_peer, bool completed);
  Cause sleep(const Sleep& plan, const std::array<int, 2>& sockets) const;

  base::Lock& lock_;
  core::Nic& nic_;
  base::Poller& poller_;
  transport::WireTransport& wire_;
  direct::ChannelSet& channels_;
  fabric::SharedState& shared_state_;

  // What the program has been doing.
  uint64_t polls_ = 0;
  uint64_t polls_at_arming_ = 0;
  uint32_t empty_polls_ = 0;
  uint32_t packets_missed_ = 0;  // Batches that it took since the thread's last step.

  // The thread's state.
  uint64_t polls_seen_ = 0;
  Time program_active_at_{};
  Time spin_until_{};
  Time look_again_at_ = never;
  unsigned vigilance_ = 0;
  Sleep sleep_{Time{}, true};
  std::atomic<bool> tick_is_owed_ = false;
  bool stopping_ = false;
  base::Semaphore alarm_{base::Semaphore::Blocking::no};
  std::thread thread_;
};

}  // namespace urnic::runtime
