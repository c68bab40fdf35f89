// A lock for sections of about a microsecond. Taking it is one atomic instruction and releasing it
// a plain store. A waiter spins, then yields, then sleeps.
#pragma once

#include <atomic>

#include "base/time.hpp"

namespace urnic::base {

// Waits a little longer each time, for something that another thread or process is about to do.
class Backoff {
 public:
  void wait();
  bool is_sleeping() const;

 private:
  unsigned rounds_ = 0;
};

class Lock {
 public:
  Lock() = default;
  void lock() { lock_until(never); }
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  // A thread that waits goes first, or one that polls in a loop would starve it.
  bool try_lock_in_turn() {
    return waiter_.load(std::memory_order_relaxed) == Waiter::none && try_lock();
  }
  // Returns false at the deadline, or at once if the lock is abandoned.
  [[gnu::always_inline]] bool lock_until(Time deadline) {
    if (try_lock_in_turn()) [[likely]]
      return true;
    return wait_until(deadline);
  }
  void unlock() { held_.store(false, std::memory_order_release); }

  // Its holder will never release it.
  void abandon() { is_abandoned_ = true; }
  // One that no thread ever gets.
  static Lock abandoned;

 private:
  enum class Waiter : uint8_t { none, spins, yields };

  constexpr explicit Lock(Waiter waiter) : held_(true), waiter_(waiter), is_abandoned_(true) {}

  [[gnu::noinline]] bool wait_until(Time deadline);
  void let_waiter_pass();

  std::atomic<bool> held_ = false;
  // A waiter keeps setting this and a newcomer clears it, so one that has lost its core delays
  // only one newcomer.
  std::atomic<Waiter> waiter_ = Waiter::none;
  bool is_abandoned_ = false;
};

}  // namespace urnic::base
