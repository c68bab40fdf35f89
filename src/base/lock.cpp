#include "base/lock.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/time.hpp"

namespace urnic::base {

namespace {

constexpr unsigned spins = 64;
constexpr unsigned yields = 32;

}  // namespace

bool Backoff::is_sleeping() const { return rounds_ >= spins + yields; }

void Backoff::wait() {
  if (rounds_ < spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    asm volatile("yield");
#endif
  } else if (!is_sleeping()) {
    sched_yield();
  } else {
    const timespec length = to_timespec(50us);
    syscall(SYS_nanosleep, &length, nullptr);
    return;
  }
  ++rounds_;
}

bool Lock::try_lock_for(Duration socket_timeout) {
  const Time end = std::chrono::steady_clock::now() + socket_timeout;
  for (Backoff backoff; !take(); backoff.wait()) {
    if (std::chrono::steady_clock::now() >= end) return false;
  }
  return true;
}

void Lock::wait_and_take() {
  // Those who already wait go first, or a thread that polls in a loop would starve them.
  for (Backoff backoff; waiters_.load(std::memory_order_relaxed) != 0 && !backoff.is_sleeping();) {
    backoff.wait();
  }
  waiters_.fetch_add(1, std::memory_order_relaxed);
  Backoff backoff;
  while (held_.load(std::memory_order_relaxed) || !take()) backoff.wait();
  waiters_.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace urnic::base
