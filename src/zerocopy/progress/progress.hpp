// Makes progress: on the program's thread while it waits, and otherwise on a progress thread.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "zerocopy/transport/network.hpp"

namespace urnic::zerocopy::detail {

// One lock guards a node. The progress thread moves bytes and serves peers, but runs no callback.
class Progress {
 public:
  // The program's thread holds a Guard while it touches the engine.
  class Guard {
   public:
    explicit Guard(Progress& progress);
    Guard(const Guard&) = delete;
    ~Guard();

   private:
    Progress& progress_;
  };

  Progress(Device& device, ConnectionManager& connections, Scheduler& scheduler,
           Clock::duration spin_time);
  Progress(const Progress&) = delete;
  ~Progress() { stop_thread(); }

  // `on_idle` runs after a step that found nothing to do, and returns whether it did anything.
  void start_thread(std::function<bool()> on_idle);
  void stop_thread();
  // Shortens the takeover delay, since a program with an event loop never waits in the library.
  void serve_event_loop();

  // The caller of these three must hold a Guard.
  void work_until(const std::function<bool()>& condition);
  // Yields the core if the host has more ranks than cores.
  void yield_if_oversubscribed() const;
  bool is_in_callback() const { return in_callback_; }

  // These two take the lock themselves. The first blocks until a completion is ready.
  void deliver_next(bool is_closed);
  size_t deliver_ready();

 private:
  // A quick step reads the clock and polls rdma_cm only now and then.
  enum class Scan : uint8_t { quick, full };

  bool step(Scan scan);
  OperationPtr take_ready();
  void deliver(const OperationPtr& operation);
  // Returns whether the completion channel has an event.
  bool sleep(Time until, bool is_wakeable) const;
  uint64_t program_steps() const { return program_steps_.load(std::memory_order_relaxed); }
  void run_thread();
  void take_over(uint64_t steps_seen);

  Device& device_;
  ConnectionManager& connections_;
  Scheduler& scheduler_;
  Clock::duration spin_time_;
  std::function<bool()> on_idle_;

  std::mutex mutex_;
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
  std::thread thread_;
};

}  // namespace urnic::zerocopy::detail
