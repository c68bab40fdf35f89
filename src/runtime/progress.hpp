// Who runs the adapter, and when.
//
// A hand-off between threads costs ten microseconds, so a thread that posts or polls does the work
// itself. The adapter's own thread covers for it. While the program keeps polling, that thread only
// wakes on a slow tick to see that it still does; otherwise it sleeps on the sockets and doorbells.
//
// Everything here is guarded by the adapter's lock.
#pragma once

#include <thread>

#include "base/lock.hpp"
#include "direct/exchange.hpp"
#include "runtime/transport.hpp"

namespace urnic::runtime {

class Progress {
 public:
  Progress(base::Lock& lock, nic::Nic& nic, base::Poller& poller, WireTransport& wire,
           direct::Exchange& exchange, control::Noticeboard& board);
  // Must be called without the lock.
  ~Progress();

  // The program found a CQ empty.
  void poll();
  // The end of any poll of a CQ. Returns whether the caller should let other threads run.
  bool note_poll(bool found_completions);
  // The program is about to sleep until an event comes.
  void note_arming();
  // The end of any call that may have given the engines work.
  void finish_call() {
    nic_.agenda.run_tasks();
    hand_over();
  }

 private:
  struct Sleep {
    Time until;
    bool watches_sockets;
  };

  bool work(bool thorough);
  void hand_over();
  void wake_thread();

  void run_thread();
  Sleep take_step(bool poller_is_ready);
  Sleep plan_sleep(bool worked, bool completed);
  bool sleep(const Sleep& plan, const std::array<int, 2>& sockets) const;

  base::Lock& lock_;
  nic::Nic& nic_;
  base::Poller& poller_;
  WireTransport& wire_;
  direct::Exchange& exchange_;
  control::Noticeboard& board_;

  // What the program has been doing.
  uint64_t polls_ = 0;
  uint64_t polls_at_arming_ = 0;
  uint32_t empty_polls_ = 0;

  // The thread's state.
  uint64_t polls_seen_ = 0;
  Time program_active_at_{};
  Time spin_until_{};
  Time look_again_at_ = never;
  unsigned vigilance_ = 0;
  Sleep sleep_{Time{}, true};
  bool stopping_ = false;
  base::Semaphore alarm_{base::Semaphore::Blocking::no};
  std::thread thread_;
};

}  // namespace urnic::runtime
