#include "base/scheduler.hpp"

#include <bit>
#include <cassert>

namespace urnic::base {

bool Scheduler::run_round() {
  const uint64_t round = round_++;
  while (first_task_ != nullptr && first_task_->round_ <= round) {
    Task& task = *first_task_;
    task.cancel();
    task.work_();
  }
  return true;
}

// Brings the entries of timers that have been postponed or stopped up to date on the way.
Timer* Scheduler::first_expired(Time time) {
  while (!timers_.empty() && timers_.front().due <= time) {
    Timer& timer = *timers_.front().timer;
    assert(timer.index_ == 0 && timers_.front().due <= timer.deadline_);
    if (timer.deadline_ <= time) return &timer;
    timer.running() ? sift(0, {timer.deadline_, &timer}) : remove(timer);
  }
  return nullptr;
}

void Scheduler::run_timers() {
  if (timers_.empty()) return;
  const Time time = now();
  while (Timer* timer = first_expired(time)) {
    remove(*timer);
    timer->stop();
    timer->work_();
  }
}

// Puts `entry` into the hole at `index`, and moves it up or down to where it belongs.
void Scheduler::sift(size_t index, Entry entry) {
  const auto move_into_hole = [&](size_t from) {
    timers_[index] = timers_[from];
    timers_[index].timer->index_ = index;
    index = from;
  };
  while (index > 0 && entry.due < timers_[(index - 1) / 2].due) move_into_hole((index - 1) / 2);
  for (size_t child = 2 * index + 1; child < timers_.size(); child = 2 * index + 1) {
    if (child + 1 < timers_.size() && timers_[child + 1].due < timers_[child].due) ++child;
    if (entry.due <= timers_[child].due) break;
    move_into_hole(child);
  }
  timers_[index] = entry;
  entry.timer->index_ = index;
}

void Scheduler::remove(Timer& timer) {
  if (timer.index_ == Timer::not_in_heap) return;
  assert(timers_[timer.index_].timer == &timer);
  const Entry last = timers_.back();
  timers_.pop_back();
  if (last.timer != &timer) sift(timer.index_, last);
  timer.index_ = Timer::not_in_heap;
}

void Task::schedule() {
  if (scheduled_) return;
  scheduled_ = true;
  round_ = scheduler_.round_;
  previous_ = scheduler_.last_task_;
  next_ = nullptr;
  (previous_ != nullptr ? previous_->next_ : scheduler_.first_task_) = this;
  scheduler_.last_task_ = this;
}

void Task::cancel() {
  if (!scheduled_) return;
  assert((previous_ == nullptr) == (scheduler_.first_task_ == this));
  assert((next_ == nullptr) == (scheduler_.last_task_ == this));
  scheduled_ = false;
  (previous_ != nullptr ? previous_->next_ : scheduler_.first_task_) = next_;
  (next_ != nullptr ? next_->previous_ : scheduler_.last_task_) = previous_;
}

// The timer's heap entry is reserved now, so that starting the timer cannot fail.
Timer::Timer(Scheduler& scheduler, std::function<void()> work)
    : scheduler_(scheduler), work_(std::move(work)) {
  scheduler.timers_.reserve(std::bit_ceil(scheduler.timer_count_ + 1));
  ++scheduler.timer_count_;
}

void Timer::start_at(Time deadline) {
  deadline_ = deadline;
  if (index_ == not_in_heap) {
    assert(scheduler_.timers_.size() < scheduler_.timer_count_);
    scheduler_.timers_.push_back({deadline, this});
    scheduler_.sift(scheduler_.timers_.size() - 1, {deadline, this});
  } else if (deadline < scheduler_.timers_[index_].due) {
    scheduler_.sift(index_, {deadline, this});
  }
}

}  // namespace urnic::base
