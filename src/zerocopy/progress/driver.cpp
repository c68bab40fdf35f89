#include "zerocopy/progress/driver.hpp"

#include <pthread.h>

#include <csignal>

namespace urnic::zerocopy::detail {
namespace {

// How long the program may stay away before the helper stands in.
constexpr Clock::duration usual_patience = 4ms;
constexpr Clock::duration event_loop_patience = 100us;

constexpr unsigned steps_between_clock_reads = 32;
constexpr int max_steps_without_blocking = 64;

// Looking for connection events takes a system call.
constexpr Clock::duration event_interval = 1ms;
constexpr Clock::duration event_interval_while_switching = 20us;

}  // namespace

Driver::Guard::Guard(Driver& driver) : driver_(driver) {
  if (driver_.mutex_.try_lock()) return;
  driver_.program_wants_lock_ = true;
  driver_.mutex_.lock();
  driver_.program_wants_lock_ = false;
}

// The helper planned its sleep without knowing what the program has just done.
Driver::Guard::~Guard() {
  const bool kicks = std::exchange(driver_.helper_sleeps_on_network_, false);
  driver_.mutex_.unlock();
  if (kicks) driver_.kick_.raise();
}

Driver::Driver(Device& device, Switchboard& switchboard, Scheduler& scheduler,
               Clock::duration spin_time)
    : device_(device),
      switchboard_(switchboard),
      scheduler_(scheduler),
      spin_time_(spin_time),
      patience_(usual_patience) {}

bool Driver::step(bool thorough) {
  bool worked = switchboard_.poll_completions();
  worked |= scheduler_.run_deferred();
  if (thorough || ++steps_ % steps_between_clock_reads == 0) {
    const Time now = Clock::now();
    worked |= scheduler_.run_timers(now);
    if (thorough || now >= next_event_check_) {
      worked |= switchboard_.poll_events();
      next_event_check_ =
          now + (switchboard_.is_switching() ? event_interval_while_switching : event_interval);
    }
  }
  return worked || switchboard_.has_ended_links() || on_idle_();
}

bool Driver::sleep(Time until, bool may_be_kicked) const {
  std::array<pollfd, 3> watched{{{device_.completion_descriptor(), POLLIN, 0},
                                 {device_.events()->fd, POLLIN, 0},
                                 {may_be_kicked ? kick_.number() : -1, POLLIN, 0}}};
  poll_until(watched, until);
  if (watched[2].revents != 0) kick_.lower();
  return watched[0].revents != 0;
}

// It sleeps with the lock held, which parks the helper at no cost.
void Driver::work_until(const std::function<bool()>& condition) {
  unsigned idle_steps = 0;
  Time idle_since{};
  while (!condition()) {
    program_steps_.store(program_steps_.load(std::memory_order_relaxed) + 1,
                         std::memory_order_relaxed);
    if (step(false)) {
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
    if (step(true)) continue;
    if (sleep(scheduler_.next_timer(), false)) device_.take_completion_events();
  }
}

OperationPtr Driver::take_ready() {
  OperationPtr operation = scheduler_.take_ready();
  in_callback_ |= operation->continuation != nullptr;
  return operation;
}

void Driver::deliver(const OperationPtr& operation) {
  operation->delivered = true;
  if (!operation->continuation) return;
  const auto leave = [](Driver* driver) {
    const Guard guard(*driver);
    driver->in_callback_ = false;
  };
  const std::unique_ptr<Driver, decltype(leave)> also_on_a_throw(this, leave);
  std::exchange(operation->continuation, nullptr)();
}

void Driver::deliver_next(bool is_closed) {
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

size_t Driver::deliver_ready() {
  size_t due = 0;
  {
    const Guard guard(*this);
    if (in_callback_) return 0;
    program_steps_.fetch_add(1, std::memory_order_relaxed);
    for (int count = 0; count < max_steps_without_blocking && step(false);) ++count;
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

void Driver::take_turns() const {
  if (spin_time_ == 0ns) std::this_thread::yield();
}

void Driver::serve_event_loop() { patience_ = event_loop_patience; }

// The new thread inherits a mask, so that it takes no signal that is meant for the program.
void Driver::start_helper(std::function<bool()> on_idle) {
  on_idle_ = std::move(on_idle);
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> also_on_a_throw(&before, restore);
  helper_ = std::thread([this] { run_helper(); });
}

void Driver::stop_helper() {
  if (!helper_.joinable()) return;
  stopping_ = true;
  kick_.raise();
  helper_.join();
}

void Driver::run_helper() {
  pthread_setname_np(pthread_self(), "zerocopy");
  while (!stopping_) {
    const uint64_t seen = program_steps_.load(std::memory_order_relaxed);
    pollfd kick{kick_.number(), POLLIN, 0};
    poll_until({&kick, 1}, Clock::now() + patience_.load());
    if (kick.revents != 0) kick_.lower();
    try {
      if (program_steps_.load(std::memory_order_relaxed) == seen) stand_in(seen);
    } catch (const std::exception&) {
      // Out of memory. The program's next wait meets that too, and can report it.
    }
  }
}

void Driver::stand_in(uint64_t steps_seen) {
  std::unique_lock lock(mutex_);
  const auto is_needed = [&] {
    return !stopping_ && !program_wants_lock_ &&
           program_steps_.load(std::memory_order_relaxed) == steps_seen;
  };
  while (is_needed()) {
    if (step(false)) continue;
    device_.arm();
    if (step(true)) continue;

    const Time until = scheduler_.next_timer();
    helper_sleeps_on_network_ = true;
    lock.unlock();
    const bool has_event = sleep(until, true);
    // The program is back, and may hold the lock for long.
    if (program_steps_.load(std::memory_order_relaxed) != steps_seen) return;
    lock.lock();
    helper_sleeps_on_network_ = false;
    if (has_event) device_.take_completion_events();
  }
}

}  // namespace urnic::zerocopy::detail
