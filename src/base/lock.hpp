// A lock for sections of about a microsecond. Taking it is one atomic instruction and releasing it
// a plain store. A waiter spins, then yields, then sleeps.
#pragma once

#include <atomic>

#include "base/time.hpp"

// Defined only in a program built with ThreadSanitizer, which cannot see inside our library.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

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
  void lock() {
    if (waiters_.load(std::memory_order_relaxed) != 0 || !take()) wait_and_take();
  }

  bool try_lock_for(Duration socket_timeout);
  void unlock() {
    if (__tsan_release != nullptr) __tsan_release(this);
    held_.store(false, std::memory_order_release);
  }

  // In a forked child, where the threads that waited are gone.
  void reset_waiters() { waiters_ = 0; }

 private:
  bool take() {
    if (held_.exchange(true, std::memory_order_acquire)) return false;
    if (__tsan_acquire != nullptr) __tsan_acquire(this);
    return true;
  }
  void wait_and_take();

  std::atomic<bool> held_{false};
  std::atomic<unsigned> waiters_{0};
};

}  // namespace urnic::base
