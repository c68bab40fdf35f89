// Who makes progress: the program's thread while it waits, and a helper while it does not.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "zerocopy/transport/network.hpp"

namespace urnic::zerocopy::detail {

// One lock guards a node. The helper moves bytes and answers peers, but runs no callback.
class Driver {
 public:
  // The program's thread holds one of these while it touches the engine.
  class Guard {
   public:
    explicit Guard(Driver& driver);
    Guard(const Guard&) = delete;
    ~Guard();

   private:
    Driver& driver_;
  };

  Driver(Device& device, Switchboard& switchboard, Scheduler& scheduler, Clock::duration spin_time);
  Driver(const Driver&) = delete;
  ~Driver() { stop_helper(); }

  // `on_idle` runs after a step that found nothing to do, and returns whether it did anything.
  void start_helper(std::function<bool()> on_idle);
  void stop_helper();
  // An event loop leaves the waiting to the helper, which must then take over quickly.
  void serve_event_loop();

  // These need a guard.
  void work_until(const std::function<bool()>& condition);
  // Where ranks share cores, lets the others run.
  void take_turns() const;
  bool is_in_callback() const { return in_callback_; }

  // These take their own. The first blocks until there is something to deliver.
  void deliver_next(bool is_closed);
  size_t deliver_ready();

 private:
  bool step(bool thorough);
  OperationPtr take_ready();
  void deliver(const OperationPtr& operation);
  // Returns whether the completion channel has an event.
  bool sleep(Time until, bool may_be_kicked) const;
  void run_helper();
  void stand_in(uint64_t steps_seen);

  Device& device_;
  Switchboard& switchboard_;
  Scheduler& scheduler_;
  Clock::duration spin_time_;
  std::function<bool()> on_idle_;

  std::mutex mutex_;
  Time next_event_check_{};
  unsigned steps_ = 0;
  bool in_callback_ = false;
  bool helper_sleeps_on_network_ = false;

  // The helper reads these without the lock.
  std::atomic<uint64_t> program_steps_ = 0;
  std::atomic<bool> program_wants_lock_ = false;
  std::atomic<bool> stopping_ = false;
  std::atomic<Clock::duration> patience_;
  Flag kick_;
  std::thread helper_;
};

}  // namespace urnic::zerocopy::detail
