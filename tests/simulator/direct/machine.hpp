// A multi-core machine in virtual time. Threads are coroutines, and a seed decides where each is
// preempted, for how long, and when its stores to shared memory become visible to other processes.
#pragma once

#include <ucontext.h>

#include <deque>
#include <list>

#include "base/shared_atomic.hpp"
#include "simulator/world.hpp"

namespace urnic::sim {

// What the machine knows of a process. Its threads share a store buffer, since two of them never
// use one channel at once.
struct ThreadGroup {
  struct Store {
    void* place;
    uint64_t value;
    size_t size;
    Time visible_at;
  };

  Time stopped_until{};
  std::deque<Store> stores;
};

class Machine final : base::MemoryModel {
 public:
  explicit Machine(Rng& rng);
  Machine(const Machine&) = delete;
  ~Machine() { base::memory_model = nullptr; }

  Time now() const { return now_; }
  uint64_t switches() const { return switches_; }

  void spawn(ThreadGroup& group, std::function<void()> body);
  // Runs `action` outside any thread, when the threads have taken `step` steps in all.
  void at_step(uint64_t step, std::function<void()> action) {
    actions_.emplace(step, std::move(action));
  }
  // Returns false if `is_done` does not hold within `limit`. Throws what a thread has thrown.
  bool run(Duration limit, const std::function<bool()>& is_done);
  bool has_threads() const { return !threads_.empty(); }

  // Makes the stores visible that are due by `until`.
  static void commit_stores(ThreadGroup& group, Time until);

  // The rest is for the running thread.

  // A point at which it may be preempted.
  void step();
  void sleep_for(Duration duration);
  // As ppoll does, returns once `is_ready` still holds after the time that a wake-up takes.
  void sleep_until(Time deadline, const std::function<bool()>& is_ready);
  // A locked instruction or a system call, which drains the store buffer.
  void fence() override;

 private:
  struct Thread {
    ThreadGroup& group;
    std::function<void()> body;
    Time ready_at;
    const std::function<bool()>* is_ready = nullptr;
    bool has_ended = false;
    base::Mapping stack{size_t{512} * 1024};
    ucontext_t context{};
  };

  void load(const void* place, Bytes value) override;
  void store(void* place, ConstBytes value) override;

  static void enter_thread();
  Thread* next_thread();
  void resume(Thread& thread);
  void suspend();

  Rng& rng_;
  double switch_chance_;
  double stall_chance_;
  Duration longest_store_delay_;
  Duration longest_wake_up_;

  Time now_{1s};
  uint64_t steps_ = 0;
  uint64_t switches_ = 0;
  std::multimap<uint64_t, std::function<void()>> actions_;
  std::list<Thread> threads_;
  Thread* running_ = nullptr;
  std::exception_ptr error_;
  ucontext_t main_context_{};
  const void* main_stack_ = nullptr;
  size_t main_stack_bytes_ = 0;
};

}  // namespace urnic::sim
