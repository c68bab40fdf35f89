#include "zerocopy/base/scheduler.hpp"

namespace urnic::zerocopy::detail {

void Scheduler::finish(OperationPtr operation, Status status, size_t bytes) {
  if (operation->finished) return;
  if (operation->deadline != never) set_deadline(*operation, never);
  operation->finished = true;
  operation->result->status = closing_ && status == Status::peer_failed ? Status::closed : status;
  operation->result->bytes = status == Status::ok ? bytes : 0;
  operation->abort = nullptr;
  if (!operation->observers.empty()) {
    for (Operation::Observer& observer : std::exchange(operation->observers, {}))
      defer(std::move(observer.notify));
  }
  if (operation->engine) push_ready(std::move(operation));
}

void Scheduler::queue_callback(std::function<void()> task) {
  auto operation = std::make_shared<Operation>();
  operation->continuation = std::move(task);
  push_ready(std::move(operation));
}

void Scheduler::push_ready(OperationPtr operation) {
  if (ready_event_ && ready_.empty()) ready_event_->set();
  ready_.push_back(std::move(operation));
}

OperationPtr Scheduler::take_ready() {
  assert(!ready_.empty());
  OperationPtr operation = std::move(ready_.front());
  ready_.pop_front();
  if (ready_event_ && ready_.empty()) ready_event_->clear();
  return operation;
}

void Scheduler::deliver_until_callback() {
  while (!ready_.empty() && !ready_.front()->continuation) take_ready()->delivered = true;
}

[[gnu::noinline]] void Scheduler::sweep() {
  std::erase_if(ready_, [](const OperationPtr& operation) {
    if (operation->handles != 0 || operation->continuation) return false;
    return operation->delivered = true;
  });
  next_sweep_ = std::max(min_sweep, 2 * ready_.size());
  if (ready_event_ && ready_.empty()) ready_event_->clear();
}

int Scheduler::ready_descriptor() {
  if (!ready_event_) {
    ready_event_.emplace();
    if (!ready_.empty()) ready_event_->set();
  }
  return ready_event_->number();
}

// Runs only one task, since a task may be a long copy whose completion a peer waits for.
[[gnu::noinline]] void Scheduler::run_deferred() {
  const std::function<void()> task = std::move(deferred_.front());
  deferred_.pop_front();
  task();
}

void Scheduler::abort(Operation& operation, Status why) {
  if (const Done hook = std::exchange(operation.abort, nullptr)) hook(why);
}

[[gnu::noinline]] void Scheduler::set_deadline(Operation& operation, Time deadline) {
  if (operation.finished) return;
  if (operation.deadline != never) deadlines_.erase({operation.deadline, &operation});
  operation.deadline = deadline;
  if (deadline != never) deadlines_.emplace(deadline, &operation);
}

Time Scheduler::next_timer() const {
  return std::min(timers_.empty() ? never : timers_.begin()->first,
                  deadlines_.empty() ? never : deadlines_.begin()->first);
}

bool Scheduler::run_timers(Time now) {
  if (next_timer() > now) return false;
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    Operation& operation = *deadlines_.begin()->second;
    set_deadline(operation, never);
    abort(operation, Status::timed_out);
  }
  while (!timers_.empty() && timers_.begin()->first <= now) {
    timers_.extract(timers_.begin()).mapped()();
  }
  return true;
}

}  // namespace urnic::zerocopy::detail
