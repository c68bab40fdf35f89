#include "adapter/runtime/engine/progress.hpp"

#include "base/text.hpp"

namespace urnic::runtime {
namespace {

constexpr Duration tick = 1ms;

// If the program is idle, the progress thread has a core to itself, and more requests are likely.
constexpr Duration spin_time = 50us;
constexpr Duration program_counts_as_active = 2ms;

// After serving a request that no poll would have served, it avoids the tick for this many steps.
constexpr unsigned max_steps_on_sockets = 16;

// After so many polls, a program that once armed a CQ is evidently not asleep.
constexpr uint64_t polls_that_outweigh_arming = 1000;

constexpr uint32_t batches_worth_a_wake_up = 8;
constexpr uint32_t polls_between_timer_checks = 4;

}  // namespace

bool Progress::run_scheduler(Scan scan) {
  if (scan == Scan::everything || polls_ % polls_between_timer_checks == 0)
    nic_.scheduler.run_timers();
  return nic_.scheduler.run_tasks();
}

Progress::ProgressMade Progress::poll_transports(Scan scan) {
  return {.on_channels = channels_.progress(),
          .on_packets = wire_.receive(scan == Scan::everything),
          .on_tasks = run_scheduler(scan)};
}

void Progress::poll_scheduler() {
  if (run_scheduler(Scan::busy_sockets)) empty_polls_ = 0;
  hand_over();
}

void Progress::poll_all() {
  const bool pays_for_tick = tick_is_owed_.load(std::memory_order_relaxed);
  if (pays_for_tick) tick_is_owed_.store(false, std::memory_order_relaxed);
  wire_.flush();
  const ProgressMade done = poll_transports(pays_for_tick ? Scan::everything : Scan::busy_sockets);
  if (done.any()) empty_polls_ = 0;
  hand_over();
  // The kernel wakes a thread that sleeps on the sockets for each packet, even if this poll takes
  // the packet first. Waking it properly lets it move to the tick.
  if (done.on_packets && sleep_.watches_sockets && ++batches_polled_ == batches_worth_a_wake_up)
    wake_thread();
}

void Progress::note_completions() {
  empty_polls_ = 0;
  if (!wire_.take_write_is_due()) return;
  steps_on_sockets_ = max_steps_on_sockets;
  if (!sleep_.watches_sockets) wake_thread();
}

void Progress::note_arming() {
  polls_at_arming_ = ++polls_;
  wire_.flush();
  if (!sleep_.watches_sockets) wake_thread();
}

void Progress::finish_call() {
  if (nic_.scheduler.has_tasks()) nic_.scheduler.run_tasks();
  if (sleep_.watches_sockets) return hand_over();
  // The program has been polling. Its next poll sends what this keeps back, or else the tick does.
  wire_.flush_lazily();
}

// The program may never call again, so the progress thread must wake in time for pending work.
void Progress::hand_over() {
  wire_.flush();
  if (!sleep_.watches_sockets) return;
  if (nic_.scheduler.has_tasks() || nic_.scheduler.next_deadline() < sleep_.until) wake_thread();
}

void Progress::wake_thread() {
  if (std::exchange(sleep_, {Time{}, true}).until != Time{}) wake();
}

void Progress::run() {
  for (WakeCause cause = take_lock(WakeCause::poller); !stopping_; cause = take_lock(cause)) {
    const Sleep plan = sleep_ = step(cause);
    const std::array sockets = wire_.descriptors();
    unlock();
    cause = sleep(plan, sockets);
  }
  unlock();
}

// A tick often preempts the very thread that holds the lock. Waiting would stall both,
// so the tick's work is left to the program's next poll, for as long as polls keep coming.
Progress::WakeCause Progress::take_lock(WakeCause cause) {
  while (cause == WakeCause::tick) {
    if (try_lock()) return cause;
    if (tick_is_owed_.exchange(true, std::memory_order_relaxed)) break;
    cause = sleep({nic_.scheduler.now() + tick, false}, {-1, -1});
  }
  lock();
  return cause;
}

Progress::Sleep Progress::step(WakeCause cause) {
  try {
    const uint64_t completions = nic_.completions;
    const uint64_t served = nic_.counters[core::Counter::wire_requests_served];
    tick_is_owed_.store(false, std::memory_order_relaxed);
    batches_polled_ = 0;
    wire_.flush();
    if (cause == WakeCause::poller) {
      dispatch();
      channels_.drop_closed_channels();
    }
    const ProgressMade done = poll_transports(Scan::everything);
    wire_.flush();
    const bool completed = nic_.completions != completions;
    const bool served_a_peer =
        done.on_channels || nic_.counters[core::Counter::wire_requests_served] != served;
    return plan_sleep(done.any(), served_a_peer, completed);
  } catch (const std::exception& error) {
    base::warn(base::format("the adapter's thread carries on after an error: {}", error.what()));
    return {nic_.scheduler.now() + 100ms, false};
  }
}

Progress::Sleep Progress::plan_sleep(bool worked, bool served_a_peer, bool completed) {
  const Time now = nic_.scheduler.now();
  const bool program_polled = std::exchange(polls_seen_, polls_) != polls_;
  if (program_polled || completed) program_active_at_ = now;

  // A program that has what it polled for may now be spinning on memory that only we will write.
  const bool program_awaits_completion = program_polled && empty_polls_ != 0;
  if (served_a_peer && !completed && !program_awaits_completion) {
    steps_on_sockets_ = max_steps_on_sockets;
  } else if (steps_on_sockets_ > 0) {
    --steps_on_sockets_;
  }
  const bool may_be_asleep =
      polls_at_arming_ != 0 && polls_ - polls_at_arming_ < polls_that_outweigh_arming;
  if (program_polled && steps_on_sockets_ == 0 && !may_be_asleep) return {now + tick, false};

  if (worked && now - program_active_at_ > program_counts_as_active) spin_until_ = now + spin_time;
  if (now < spin_until_ || nic_.scheduler.has_tasks()) return {Time{}, true};

  // A peer may have checked for the doorbell request just before its message became visible.
  if (channels_.ask_for_doorbells()) recheck_rings_at_ = now + tick;
  if (channels_.progress() || nic_.scheduler.has_tasks()) return {Time{}, true};
  if (recheck_rings_at_ <= now) recheck_rings_at_ = never;
  return {std::min(recheck_rings_at_, nic_.scheduler.next_deadline()), true};
}

}  // namespace urnic::runtime
