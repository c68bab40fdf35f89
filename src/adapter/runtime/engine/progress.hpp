// Decides which thread runs the adapter, when its progress thread sleeps, and who wakes it.
//
// A hand-off between threads costs ten microseconds, so a thread that posts or polls does the work
// itself, and the progress thread does it only when the program does not. While the program keeps
// polling, the progress thread wakes on a slow tick to check that it still does. Otherwise it
// sleeps on the sockets and doorbells.
//
// Everything here but `tick_is_owed_` is guarded by the adapter's lock.
#pragma once

#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::runtime {

class Progress {
 public:
  // Called by the program's threads.

  // The program found a CQ empty, or is_overdue() holds.
  [[gnu::always_inline]] void poll() {
    if (tick_is_owed_.load(std::memory_order_relaxed) || !wire_.skips_poll()) {
      poll_all();
    } else {
      if (channels_.progress()) empty_polls_ = 0;
      if (!nic_.scheduler.is_idle()) poll_scheduler();
    }
    completions_at_poll_ = nic_.completions;
  }
  // Requests that complete as they are posted can keep a CQ from ever being empty. Incoming
  // requests must be served all the same.
  bool is_overdue() const { return nic_.completions - completions_at_poll_ >= 4; }
  // The end of any poll of a CQ. Returns whether the caller should let other threads run.
  bool note_poll(bool found_completions) {
    ++polls_;
    if (!found_completions) return ++empty_polls_ % empty_polls_between_yields == 0;
    note_completions();
    return false;
  }
  // The program has armed a CQ, and may be about to sleep.
  void note_arming();
  // The end of any call that may have given the engines work.
  void finish_call();

 protected:
  struct Sleep {
    Time until;  // Time{} means not at all.
    bool watches_sockets;
  };

  enum class WakeCause : uint8_t { poller, tick, other };

  Progress(core::Nic& nic, transport::Wire& wire, direct::ChannelSet& channels)
      : nic_(nic), wire_(wire), channels_(channels) {}
  ~Progress() = default;

  // The body of the progress thread. It returns once `stopping_` is set and the thread is woken.
  void run();

  // What the operating system, or the simulator, provides.
  virtual void lock() = 0;
  virtual bool try_lock() = 0;
  virtual void unlock() = 0;
  // Doorbells, control sockets and wake() end every sleep, and the wire's `sockets` only some.
  virtual WakeCause sleep(const Sleep& plan, const std::array<int, 2>& sockets) = 0;
  virtual void wake() = 0;
  // Reads the doorbells and control sockets that are ready.
  virtual void dispatch() = 0;

  bool stopping_ = false;

 private:
  static constexpr uint32_t empty_polls_between_yields = 256;

  enum class Scan : bool { busy_sockets, everything };

  struct ProgressMade {
    bool on_channels = false;
    bool on_packets = false;
    bool on_tasks = false;

    bool any() const { return on_channels || on_packets || on_tasks; }
  };

  [[gnu::noinline]] void poll_all();
  [[gnu::noinline]] void poll_scheduler();
  bool run_scheduler(Scan scan);
  ProgressMade poll_transports(Scan scan);
  void note_completions();
  void hand_over();
  void wake_thread();

  WakeCause take_lock(WakeCause cause);
  Sleep step(WakeCause cause);
  Sleep plan_sleep(bool worked, bool served_a_peer, bool completed);

  core::Nic& nic_;
  transport::Wire& wire_;
  direct::ChannelSet& channels_;

  // What the program has been doing.
  uint64_t polls_ = 0;
  uint64_t polls_at_arming_ = 0;
  uint64_t completions_at_poll_ = 0;
  uint32_t empty_polls_ = 0;
  uint32_t batches_polled_ = 0;  // Since the progress thread's last step.

  // The progress thread's state.
  uint64_t polls_seen_ = 0;
  Time program_active_at_{};
  Time spin_until_{};
  Time recheck_rings_at_ = never;
  unsigned steps_on_sockets_ = 0;  // How many more times it sleeps on the sockets, not the tick.
  Sleep sleep_{Time{}, true};
  std::atomic<bool> tick_is_owed_ = false;
};

}  // namespace urnic::runtime
