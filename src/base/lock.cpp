#include "base/lock.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace urnic::base {
namespace {

constexpr unsigned spins = 64;
constexpr unsigned yields = 32;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

void nap() {
  const timespec length = to_timespec(50us);
  syscall(SYS_nanosleep, &length, nullptr);
}

}  // namespace

bool Backoff::is_sleeping() const { return rounds_ >= spins + yields; }

void Backoff::wait() {
  if (is_sleeping()) return nap();
  rounds_++ < spins ? relax() : void(sched_yield());
}

// With a waiter, an attempt does not even write to it.
constinit Lock Lock::abandoned(Waiter::spins);

void Lock::let_waiter_pass() {
  const Waiter waiter = waiter_.exchange(Waiter::none, std::memory_order_relaxed);
  if (waiter == Waiter::yields) sched_yield();
  if (waiter != Waiter::spins) return;
  for (unsigned left = spins; left != 0 && !is_held(); --left) relax();
}

bool Lock::wait_until(Time deadline) {
  if (is_abandoned_ || is_held_by_this_thread()) return false;
  let_waiter_pass();
  for (unsigned round = 0;; ++round) {
    for (unsigned left = spins; left != 0; --left) {
      if (!is_held() && try_lock()) {
        waiter_.store(Waiter::none, std::memory_order_relaxed);
        return true;
      }
      if (waiter_.load(std::memory_order_relaxed) != Waiter::spins)
        waiter_.store(Waiter::spins, std::memory_order_relaxed);
      relax();
    }
    if (is_abandoned_ || (deadline != never && std::chrono::steady_clock::now() >= deadline))
      return false;
    // The holder may need this core. The yield after a nap lets it finish if the nap preempted it.
    if (round >= yields && round % 2 == 0) {
      nap();
    } else {
      waiter_.store(Waiter::yields, std::memory_order_relaxed);
      sched_yield();
    }
  }
}

}  // namespace urnic::base
