#include "zerocopy/progress/progress.hpp"

#include <pthread.h>

#include <csignal>

namespace urnic::zerocopy::detail {
namespace {

// How long the program may make no progress before the progress thread takes over.
constexpr Clock::duration usual_takeover_delay = 4ms;
constexpr Clock::duration event_loop_takeover_delay = 100us;

constexpr unsigned steps_between_clock_reads = 32;
constexpr int max_steps_without_blocking = 64;

// Polling for rdma_cm events takes a system call, so it is rate-limited.
constexpr Clock::duration event_interval = 1ms;
constexpr Clock::duration busy_event_interval = 20us;

}  // namespace

Progress::Guard::Guard(Progress& progress) : progress_(progress) {
  if (progress_.mutex_.try_lock()) return;
  progress_.program_wants_lock_ = true;
  progress_.mutex_.lock();
  progress_.program_wants_lock_ = false;
}

// A sleeping progress thread is woken, since the program may have added work or an earlier timer.
Progress::Guard::~Guard() {
  const bool wakes_thread = std::exchange(progress_.thread_sleeps_on_network_, false);
  progress_.mutex_.unlock();
  if (wakes_thread) progress_.wakeup_.set();
}

Progress::Progress(Device& device, ConnectionManager& connections, Scheduler& scheduler,
                   Clock::duration spin_time)
    : device_(device),
      connections_(connections),
      scheduler_(scheduler),
      spin_time_(spin_time),
      takeover_delay_(usual_takeover_delay) {}

bool Progress::step(Scan scan) {
  bool worked = connections_.poll_completions();
  worked |= scheduler_.run_deferred();
  if (scan == Scan::full || ++steps_ % steps_between_clock_reads == 0) {
    const Time now = Clock::now();
    worked |= scheduler_.run_timers(now);
    if (scan == Scan::full || now >= next_event_check_) {
      worked |= connections_.poll_events();
      next_event_check_ =
          now + (connections_.awaits_cm_event() ? busy_event_interval : event_interval);
    }
  }
  return worked || connections_.has_ended_links() || on_idle_();
}

bool Progress::sleep(Time until, bool is_wakeable) const {
  std::array<pollfd, 3> watched{{{device_.completion_descriptor(), POLLIN, 0},
                                 {device_.cm_channel()->fd, POLLIN, 0},
                                 {is_wakeable ? wakeup_.number() : -1, POLLIN, 0}}};
  poll_until(watched, until);
  if (watched[2].revents != 0) wakeup_.clear();
  return watched[0].revents != 0;
}

// The caller sleeps with the lock held, which keeps the progress thread blocked at no cost.
void Progress::work_until(const std::function<bool()>& condition) {
  unsigned idle_steps = 0;
  Time idle_since{};
  while (!condition()) {
    program_steps_.store(program_steps() + 1, std::memory_order_relaxed);
    if (step(Scan::quick)) {
      idle_steps = 0;
      continue;
    }
    if (spin_time_ > 0ns) {
      if (++idle_steps % steps_between_clock_reads != 0) continue;
      const Time now = Clock::now();
      if (idle_steps == steps_between_clock_reads) idle_since = now;
      if (now - idle_since < spin_time_) continue;
    }
    device_.arm();
    if (step(Scan::full)) continue;
    if (sleep(scheduler_.next_timer(), false)) device_.take_cq_event();
  }
}

OperationPtr Progress::take_ready() {
  OperationPtr operation = scheduler_.take_ready();
  in_callback_ |= operation->continuation != nullptr;
  return operation;
}

void Progress::deliver(const OperationPtr& operation) {
  assert(!operation->delivered);
  operation->delivered = true;
  if (!operation->continuation) return;
  const auto leave = [](Progress* progress) {
    const Guard guard(*progress);
    progress->in_callback_ = false;
  };
  const std::unique_ptr<Progress, decltype(leave)> on_exit(this, leave);
  std::exchange(operation->continuation, nullptr)();
}

void Progress::deliver_next(bool is_closed) {
  OperationPtr operation;
  {
    const Guard guard(*this);
    if (in_callback_) {
      throw Error(Status::invalid, "a callback or a coroutine cannot wait; use then or co_await");
    }
    work_until([&] {
      if (scheduler_.ready_count() != 0) return true;
      if (!is_closed || scheduler_.has_deferred()) return false;
      throw Error(Status::closed, "the node is closed, so the wait would never end");
    });
    operation = take_ready();
  }
  deliver(operation);
}

size_t Progress::deliver_ready() {
  size_t due = 0;
  {
    const Guard guard(*this);
    if (in_callback_) return 0;
    program_steps_.fetch_add(1, std::memory_order_relaxed);
    for (int count = 0; count < max_steps_without_blocking && step(Scan::quick);) ++count;
    scheduler_.run_timers(Clock::now());
    due = scheduler_.ready_count();
  }
  for (size_t count = 0; count < due; ++count) {
    OperationPtr operation;
    {
      const Guard guard(*this);
      operation = take_ready();
    }
    deliver(operation);
  }
  return due;
}

void Progress::yield_if_oversubscribed() const {
  if (spin_time_ == 0ns) std::this_thread::yield();
}

void Progress::serve_event_loop() { takeover_delay_ = event_loop_takeover_delay; }

// The new thread inherits a signal mask, so that it takes no signal that is meant for the program.
void Progress::start_thread(std::function<bool()> on_idle) {
  on_idle_ = std::move(on_idle);
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> on_exit(&before, restore);
  thread_ = std::thread([this] { run_thread(); });
}

void Progress::stop_thread() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  wakeup_.set();
  thread_.join();
}

void Progress::run_thread() {
  pthread_setname_np(pthread_self(), "zerocopy");
  while (!stopping_) {
    const uint64_t seen = program_steps();
    pollfd wakeup{wakeup_.number(), POLLIN, 0};
    if (poll_until({&wakeup, 1}, Clock::now() + takeover_delay_.load())) wakeup_.clear();
    try {
      if (program_steps() == seen) take_over(seen);
    } catch (const std::exception&) {
      // Memory ran out. The program's next wait will fail in the same way, and can report it.
    }
  }
}

void Progress::take_over(uint64_t steps_seen) {
  std::unique_lock lock(mutex_);
  while (!stopping_ && !program_wants_lock_ && program_steps() == steps_seen) {
    if (step(Scan::quick)) continue;
    device_.arm();
    if (step(Scan::full)) continue;

    const Time until = scheduler_.next_timer();
    thread_sleeps_on_network_ = true;
    lock.unlock();
    const bool has_event = sleep(until, true);
    // The program is making progress again, and may hold the lock for a long time.
    if (program_steps() != steps_seen) return;
    lock.lock();
    thread_sleeps_on_network_ = false;
    if (has_event) device_.take_cq_event();
  }
}

}  // namespace urnic::zerocopy::detail
