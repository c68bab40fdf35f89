// What the engines have to do, now or at a deadline. Whoever runs the agenda supplies the clock,
// so the same engines work in real and in virtual time.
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

  Time now() const { return clock_(); }
  bool has_tasks() const { return first_task_ != nullptr; }
  // No timer expires before this; one may turn out to have been put off.
  Time next_deadline() const { return timers_.empty() ? never : timers_.front().due; }

  // Gives each task that is waiting now one turn, in order. Returns whether there was any.
  bool run_tasks();
  void run_timers();

 private:
  friend class Task;
  friend class Timer;

  struct Entry {
    Time due;
    Timer* timer;
  };

  void sift(size_t index, Entry entry);
  void remove(Timer& timer);

  Clock clock_;
  Task* first_task_ = nullptr;
  Task* last_task_ = nullptr;
  uint64_t round_ = 0;
  size_t timer_count_ = 0;
  std::vector<Entry> timers_;  // A binary heap, earliest first.
};

// Work that takes turns with other work.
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

// Putting a timer off or stopping it is one store, because retry timers do that for every message.
// The work may destroy its timer, as the last thing that it does.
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
