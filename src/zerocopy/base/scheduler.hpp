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

class Scheduler {
 public:
  // Queues the completion for the program. Later calls for the same operation do nothing.
  void finish(const OperationPtr& operation, Status status, size_t bytes = 0);
  // Runs `task` on the program's thread, without the lock.
  void queue_callback(std::function<void()> task);
  size_t ready_count() const { return ready_.size(); }
  OperationPtr take_ready();
  int ready_descriptor();

  // Runs `task` in the engine's next step.
  void defer(std::function<void()> task) { deferred_.push_back(std::move(task)); }
  bool has_deferred() const { return !deferred_.empty(); }
  bool run_deferred();

  static void abort(Operation& operation, Status why);
  void set_deadline(Operation& operation, Time deadline);
  void at(Time time, std::function<void()> task) { timers_.emplace(time, std::move(task)); }
  Time next_timer() const;
  bool run_timers(Time now);

  // After this call, Status::peer_failed is reported as Status::closed.
  void begin_closing() { closing_ = true; }

 private:
  void push_ready(OperationPtr operation);

  std::deque<OperationPtr> ready_;
  std::optional<EventFd> ready_event_;
  std::deque<std::function<void()>> deferred_;
  std::multimap<Time, std::function<void()>> timers_;
  std::set<std::pair<Time, Operation*>> deadlines_;
  bool closing_ = false;
};

}  // namespace urnic::zerocopy::detail
