// The queues of a node's work: completions for the program, deferred tasks and timers.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "zerocopy/base/common.hpp"

namespace urnic::zerocopy::detail {

using OperationPtr = std::shared_ptr<Operation>;
template <typename Outcome>
using Ptr = std::shared_ptr<OperationOf<Outcome>>;

// Makes an operation for the library's own use. `done` runs in a step after it has finished.
template <typename Outcome>
Ptr<Outcome> internal_operation(Rank peer, std::function<void(const Outcome&)> done) {
  auto operation = std::make_shared<OperationOf<Outcome>>();
  operation->outcome.peer = peer;
  operation->observers.push_back(
      {nullptr, [operation, done = std::move(done)] { done(operation->outcome); }});
  return operation;
}

class Scheduler {
 public:
  // Queues the completion for the program. Later calls for the same operation do nothing.
  void finish(OperationPtr operation, Status status, size_t bytes = 0);
  // Runs `task` on the program's thread, without the lock.
  void queue_callback(std::function<void()> task);
  size_t ready_count() const { return ready_.size(); }
  OperationPtr take_ready();
  // Delivers operations until one has a callback. Only the program's thread may call it.
  void deliver_until_callback();
  // Bounds the queue of a program that drops its handles and never waits. Only the program's
  // thread may call it.
  void drop_unwatched() {
    if (ready_.size() >= next_sweep_) sweep();
  }
  int ready_descriptor();

  // Runs `task` in the engine's next step.
  void defer(std::function<void()> task) { deferred_.push_back(std::move(task)); }
  bool has_deferred() const { return !deferred_.empty(); }
  void run_deferred();

  static void abort(Operation& operation, Status why);
  void set_deadline(Operation& operation, Time deadline);
  void at(Time time, std::function<void()> task) { timers_.emplace(time, std::move(task)); }
  Time next_timer() const;
  bool run_timers(Time now);

  // After this call, Status::peer_failed is reported as Status::closed.
  void begin_closing() { closing_ = true; }

 private:
  static constexpr size_t min_sweep = 1024;

  void push_ready(OperationPtr operation);
  void sweep();

  std::deque<OperationPtr> ready_;
  size_t next_sweep_ = min_sweep;
  std::optional<EventFd> ready_event_;
  std::deque<std::function<void()>> deferred_;
  std::multimap<Time, std::function<void()>> timers_;
  std::set<std::pair<Time, Operation*>> deadlines_;
  bool closing_ = false;
};

}  // namespace urnic::zerocopy::detail
