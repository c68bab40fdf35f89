#include "adapter/runtime/progress_thread.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/runtime/yield_core.hpp"

namespace urnic::runtime {
namespace {

// A new thread inherits this mask, and so never takes a signal that is meant for the program.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

ProgressThread::ProgressThread(core::Nic& nic, base::Poller& poller, transport::Wire& wire,
                               direct::ChannelSet& channels, const fabric::Membership& membership,
                               std::function<void()> on_descriptors_closed)
    : Progress(nic, wire, channels),
      poller_(poller),
      membership_(membership),
      on_descriptors_closed_(std::move(on_descriptors_closed)) {
  fabric::SharedState& shared_state = membership.shared_state();
  {
    const SignalsBlocked blocked;
    thread_ = std::thread([this, &shared_state] {
      prctl(PR_SET_NAME, "urnic");
      prctl(PR_SET_TIMERSLACK, Duration(1us).count());
      shared_state.mark_alive();
      run();
      shared_state.mark_exited();
    });
  }
  for (base::Backoff backoff; !shared_state.is_alive();) backoff.wait();
}

ProgressThread::~ProgressThread() {
  lock();
  stopping_ = true;
  unlock();
  wake();
  thread_.join();
}

// A process whose lock will never come is ending.
void ProgressThread::lock() {
  while (!adapter_lock.lock()) pause();
  trace::select(membership_.fabric().device());
}

bool ProgressThread::try_lock() {
  if (!adapter_lock.try_lock_for(0ns)) return false;
  trace::select(membership_.fabric().device());
  return true;
}

// A thread that spins checks only now and then, because each check is a system call.
bool ProgressThread::check_descriptors() {
  const Time now = std::chrono::steady_clock::now();
  if (now - descriptors_checked_at_ < 100us) return true;
  descriptors_checked_at_ = now;
  if (membership_.has_descriptors()) return true;
  lock();
  on_descriptors_closed_();
  unlock();
  return false;
}

Progress::WakeCause ProgressThread::sleep(const Sleep& plan, const std::array<int, 2>& sockets) {
  if (plan.spins && yields_.is_due(++spins_)) yield_core(yields_);
  std::array<pollfd, 4> watched{{{poller_.descriptor(), POLLIN, 0},
                                 {wake_ups_.descriptor(), POLLIN, 0},
                                 {sockets[0], POLLIN, 0},
                                 {sockets[1], POLLIN, 0}}};
  const Duration left = plan.until == Time{} ? 0ns : plan.until - std::chrono::steady_clock::now();
  const timespec timeout = to_timespec(std::max(left, 0ns));
  const nfds_t count = plan.watches_sockets && left > 0ns ? watched.size() : 2;
  ppoll(watched.data(), count, plan.until == never ? nullptr : &timeout, nullptr);
  if (!check_descriptors()) return WakeCause::other;
  if (watched[1].revents != 0) wake_ups_.try_take();
  if (watched[0].revents != 0) return WakeCause::poller;
  return plan.watches_sockets || watched[1].revents != 0 ? WakeCause::other : WakeCause::tick;
}

}  // namespace urnic::runtime
