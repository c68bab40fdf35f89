// Makes progress: on the program's thread while it waits, and otherwise on a progress thread.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "zerocopy/base/lock.hpp"
#include "zerocopy/transport/network.hpp"

namespace urnic::zerocopy::detail {

// One lock guards a node. The progress thread moves bytes and serves peers, but runs no callback.
class Progress {
 public:
  // The program's thread holds a Guard while it touches the engine.
  class Guard {
   public:
    explicit Guard(Progress& progress) : progress_(progress) {
      if (!progress_.mutex_.try_lock()) progress_.take_lock_from_thread();
    }
    Guard(const Guard&) = delete;
    // A sleeping progress thread is woken, since the program may have added work or an earlier
    // timer.
    ~Guard() {
      const bool wakes_thread = std::exchange(progress_.thread_sleeps_on_network_, false);
      progress_.mutex_.unlock();
      if (wakes_thread) progress_.wakeup_.set();
    }

   private:
    Progress& progress_;
  };

  Progress(const Adapters& adapters, Connections& connections, Scheduler& scheduler,
           Clock::duration spin_time, bool is_oversubscribed);
  Progress(const Progress&) = delete;
  ~Progress() { stop_thread(); }

  // `on_idle` runs after a step that found nothing to do, and returns whether it did anything.
  void start_thread(std::function<bool()> on_idle);
  void stop_thread();
  // Shortens the takeover delay, since a program with an event loop never waits in the library.
  void serve_event_loop();

  // The caller of these must hold a Guard. None runs a callback.
  // With a time, it also returns then, and `wake` makes it test the condition again.
  template <typename Condition>
  void work_until(const Condition& condition, std::optional<Time> until = std::nullopt) {
    for (Idleness idleness; !condition();) {
      if (poll()) {
        idleness = {};
      } else if (!rest(idleness, until)) {
        return;
      }
    }
  }
  // Takes one step, and returns whether it did anything.
  bool poll() {
    program_steps_.store(program_steps() + 1, std::memory_order_relaxed);
    return step(Scan::quick);
  }
  // Yields the core if the host has more ranks than cores.
  void yield_if_oversubscribed() const;
  bool is_in_callback() const { return in_callback_; }

  // These take the lock themselves. The first returns when it has run one callback, or has
  // delivered `awaited`.
  void deliver_next(bool is_closed, const Operation* awaited = nullptr);
  size_t deliver_ready(std::optional<Time> wait_until = std::nullopt);
  // Delivers a finished operation ahead of its turn, even inside another's callback.
  void deliver_early(const OperationPtr& operation);

  void wake();

 private:
  // A quick step reads the clock and polls rdma_cm only now and then.
  enum class Scan : uint8_t { quick, full };

  struct Idleness {
    unsigned steps = 0;
    Time since = never;
  };

  void take_lock_from_thread();
  bool step(Scan scan);
  bool check_clock(Scan scan);
  // Spins or sleeps after a step that found nothing. Returns false if the wait must end.
  bool rest(Idleness& idleness, std::optional<Time> until);
  // Delivers the next operation. Returns it if its callback has yet to run.
  OperationPtr take_ready();
  void run_callback(Operation& operation, bool is_nested);
  bool take_wake() { return is_woken_.load() && is_woken_.exchange(false); }
  void arm();
  // Returns a bit for each rail whose completion channel has an event.
  unsigned sleep(Time until, const EventFd* wakeup) const;
  void take_cq_events(unsigned rails);
  uint64_t program_steps() const { return program_steps_.load(std::memory_order_relaxed); }
  void run_thread();
  void take_over(uint64_t steps_seen);

  const Adapters& adapters_;
  Connections& connections_;
  Scheduler& scheduler_;
  Clock::duration spin_time_;
  bool is_oversubscribed_;
  std::function<bool()> on_idle_;

  Lock mutex_;
  Time next_event_check_{};
  unsigned steps_ = 0;
  bool in_callback_ = false;
  bool thread_sleeps_on_network_ = false;

  // The progress thread reads these without the lock.
  std::atomic<uint64_t> program_steps_ = 0;
  std::atomic<bool> program_wants_lock_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<Clock::duration> takeover_delay_;
  EventFd wakeup_;
  // Any thread may set these two.
  std::atomic<bool> is_woken_ = false;
  EventFd woken_;
  std::thread thread_;
};

}  // namespace urnic::zerocopy::detail
