// The engines' tasks and timers. The owner supplies the clock, so the same engines run in real and
// in virtual time.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/time.hpp"

namespace urnic::base {

class Task;
class Timer;

class Scheduler {
 public:
  using Clock = std::function<Time()>;

  explicit Scheduler(Clock clock) : clock_(std::move(clock)) {}

  const Clock& clock() const { return clock_; }
  Time now() const { return clock_(); }
  bool has_tasks() const { return first_task_ != nullptr; }
  bool is_idle() const { return !has_tasks() && timers_.empty(); }
  // No timer expires before this time. The first may since have been postponed or stopped.
  Time next_deadline() const { return timers_.empty() ? never : timers_.front().due; }

  // Runs each task that is scheduled now once, in order. Returns whether there was any.
  bool run_tasks() { return has_tasks() && run_round(); }
  void run_timers();
  // Whether run_timers() would run any at `time`.
  bool has_expired_timer(Time time) {
    return time >= next_deadline() && first_expired(time) != nullptr;
  }

 private:
  friend class Task;
  friend class Timer;

  struct Entry {
    Time due;
    Timer* timer;
  };

  bool run_round();
  Timer* first_expired(Time time);
  void sift(size_t index, Entry entry);
  void remove(Timer& timer);

  Clock clock_;
  Task* first_task_ = nullptr;
  Task* last_task_ = nullptr;
  uint64_t round_ = 0;
  size_t timer_count_ = 0;
  std::vector<Entry> timers_;  // A binary heap, earliest first.
};

// A callback that runs once after each schedule(), in FIFO order with the other tasks.
class Task {
 public:
  Task(Scheduler& scheduler, std::function<void()> work)
      : scheduler_(scheduler), work_(std::move(work)) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  ~Task() { cancel(); }

  void schedule();
  void cancel();

 private:
  friend class Scheduler;

  Scheduler& scheduler_;
  std::function<void()> work_;
  Task* previous_ = nullptr;
  Task* next_ = nullptr;
  uint64_t round_ = 0;
  bool scheduled_ = false;
};

// Postponing or stopping a timer is one store, because an RTO timer does that for every message.
// The callback may destroy its timer, as the last thing that it does.
class Timer {
 public:
  Timer(Scheduler& scheduler, std::function<void()> work);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() {
    scheduler_.remove(*this);
    --scheduler_.timer_count_;
  }

  void start(Duration delay) { start_at(scheduler_.now() + delay); }
  void start_at(Time deadline);
  void stop() { deadline_ = never; }
  bool running() const { return deadline_ != never; }

 private:
  friend class Scheduler;
  static constexpr size_t not_in_heap = SIZE_MAX;

  Scheduler& scheduler_;
  std::function<void()> work_;
  Time deadline_ = never;
  size_t index_ = not_in_heap;
};

}  // namespace urnic::base
