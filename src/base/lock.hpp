// A lock for sections of about a microsecond. Taking it is one atomic instruction and releasing it
// a plain store. A waiter spins, then yields, then sleeps.
#pragma once

#include <atomic>
#include <cstdint>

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
  bool try_lock() {
    uintptr_t nobody = 0;
    return owner_.compare_exchange_strong(nobody, this_thread(), std::memory_order_acquire,
                                          std::memory_order_relaxed);
  }
  // A thread that waits goes first, or one that polls in a loop would starve it.
  bool try_lock_in_turn() {
    return waiter_.load(std::memory_order_relaxed) == Waiter::none && try_lock();
  }
  // Returns false at the deadline, or at once if the lock is abandoned or this thread holds it.
  [[gnu::always_inline]] bool lock_until(Time deadline) {
    if (try_lock_in_turn()) [[likely]]
      return true;
    return wait_until(deadline);
  }
  void unlock() { owner_.store(0, std::memory_order_release); }
  bool is_held_by_this_thread() const {
    return owner_.load(std::memory_order_relaxed) == this_thread();
  }

  // Its holder will never release it.
  void abandon() { is_abandoned_ = true; }
  // One that no thread ever gets.
  static Lock abandoned;

 private:
  enum class Waiter : uint8_t { none, spins, yields };

  constexpr explicit Lock(Waiter waiter) : owner_(1), waiter_(waiter), is_abandoned_(true) {}

  static uintptr_t this_thread() { return reinterpret_cast<uintptr_t>(__builtin_thread_pointer()); }
  bool is_held() const { return owner_.load(std::memory_order_relaxed) != 0; }
  [[gnu::noinline]] bool wait_until(Time deadline);
  void let_waiter_pass();

  std::atomic<uintptr_t> owner_ = 0;
  // A waiter keeps setting this and a newcomer clears it, so one that has lost its core delays
  // only one newcomer.
  std::atomic<Waiter> waiter_ = Waiter::none;
  std::atomic<bool> is_abandoned_ = false;
};

}  // namespace urnic::base
