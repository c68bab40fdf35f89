#include "adapter/runtime/engine/progress.hpp"

#include "base/text.hpp"

namespace urnic::runtime {
namespace {

constexpr Duration tick = 1ms;
// A tick takes the core from a polling thread for tens of microseconds. So once the program has
// polled for many ticks in a row, they grow, and delay a request by only a part of that time.
constexpr Duration longest_tick = 4ms;
constexpr int ticks_in_streak = 16;

// If the program is idle, the progress thread has a core to itself, and more requests are likely.
constexpr Duration spin_time = 50us;
constexpr Duration program_counts_as_active = 2ms;

// After serving a request that no poll would have served, it avoids the tick for this many steps.
constexpr unsigned max_steps_on_sockets = 16;

// After so many polls, a program that once armed a CQ is evidently not asleep.
constexpr uint64_t polls_that_outweigh_arming = 1000;

constexpr uint32_t batches_worth_a_wake_up = 8;
constexpr uint32_t calls_worth_a_wake_up = 128;
constexpr uint32_t polls_between_timer_checks = 4;
constexpr uint32_t short_polls_between_timer_checks = 16;
constexpr uint32_t max_polls_between_helping = 256;
constexpr uint32_t polls_between_cooling = 1024;

// Some tens of microseconds, beside which two system calls are cheap.
constexpr uint32_t polls_between_idle_reads = 2048;
// Those calls would delay one local message in a hundred.
constexpr uint32_t polls_between_idle_reads_when_busy = 16384;

}  // namespace

Progress::Progress(core::Nic& nic, transport::Wire& wire, direct::ChannelSet& channels)
    : nic_(nic), wire_(wire), channels_(channels) {
  for (core::Shard& shard : nic.shards) {
    ShardPoller& poller = pollers_[shard.index];
    poller.progress_ = this;
    poller.shard_ = &shard;
    poller.channels_ = &channels.of(shard);
  }
}

bool Progress::poll_wire_short(ShardPoller& poller, const core::CompletionQueue& cq) {
  const core::Polled polled =
      wire_.poll_short(poller.shard_->index, cq.empty() || poller.is_overdue());
  if (polled == core::Polled::worked) poller.empty_polls_ = 0;
  return polled != core::Polled::declined;
}

bool Progress::check(ShardPoller& poller, const core::CompletionQueue& cq) {
  const uint64_t polls = poller.polls();
  const base::Scheduler& scheduler = nic_.scheduler;
  const bool wire_is_idle = wire_.is_idle();
  // While the wire is busy, every poll comes here.
  const bool reads_clock = !scheduler.is_idle() && (wire_is_idle || ++poller.checks_ % 8 == 0);
  const bool has_general_work = tick_is_owed_.load(std::memory_order_relaxed) ||
                                scheduler.has_tasks() ||
                                (reads_clock && scheduler.next_deadline() <= scheduler.now());
  if (has_general_work ||
      (wire_is_idle ? polls >= poller.wire_at_ : !poll_wire_short(poller, cq)) ||
      (polls >= poller.help_at_ && !help_other_shards(poller))) {
    poller.overdue_at_ = 0;
    return false;
  }
  if (polls >= poller.cool_at_) {
    poller.channels_->cool();
    poller.cool_at_ = polls + polls_between_cooling;
  }
  if (!wire_is_idle) return true;
  poller.check_at_ = std::min(
      poller.help_at_, scheduler.is_idle() ? UINT64_MAX : polls + short_polls_between_timer_checks);
  return true;
}

// A program may wait on one CQ for what only another shard can bring about.
bool Progress::help_other_shards(ShardPoller& poller) {
  direct::Polled polled =
      pollers_[0].channels_->has_work() ? direct::Polled::declined : direct::Polled::nothing;
  for (uint8_t index = 1; index < nic_.shards_used(); ++index) {
    const ShardPoller& other = pollers_[index];
    if (&other == &poller || other.channels_->empty()) continue;
    const uint64_t polls = other.polls();
    if (std::exchange(poller.others_polls_[index], polls) != polls || !try_lock_shard(index))
      continue;
    polled |= other.channels_->poll_all_short();
    unlock_shard(index);
  }
  poller.help_interval_ = polled == direct::Polled::nothing
                              ? std::min(2 * poller.help_interval_, max_polls_between_helping)
                              : 1;
  poller.help_at_ = poller.polls() + poller.help_interval_;
  return polled != direct::Polled::declined;
}

// The short path does not look at the wire or the scheduler before its next check.
void Progress::hasten_checks() {
  if (nic_.shards_used() == 1 || (wire_.is_idle() && nic_.scheduler.is_idle())) return;
  for (ShardPoller& poller : std::span(pollers_).first(nic_.shards_used())) poller.check_at_ = 0;
}

bool Progress::run_scheduler(Scan scan) {
  if (scan == Scan::everything || ++scheduler_polls_ % polls_between_timer_checks == 0)
    nic_.scheduler.run_timers();
  return nic_.scheduler.run_tasks();
}

Progress::ProgressMade Progress::poll_transports(Scan scan) {
  return {.on_channels = channels_.progress(),
          .on_packets = wire_.receive(scan == Scan::everything),
          .on_tasks = run_scheduler(scan)};
}

void Progress::poll(const core::CompletionQueue& cq) {
  ShardPoller& poller = poller_of(cq);
  const uint64_t polls = poller.count_poll();
  if (!cq.empty() && !poller.is_overdue()) return;
  bool worked = false;
  if (tick_is_owed_.load(std::memory_order_relaxed) || !wire_.is_idle() ||
      polls >= poller.wire_at_) {
    const uint64_t completions = poller.shard_->completions;
    const bool is_busy =
        std::exchange(poller.completions_at_read_, completions) != completions && wire_.is_idle();
    poller.wire_at_ =
        polls + (is_busy ? polls_between_idle_reads_when_busy : polls_between_idle_reads);
    worked = poll_all();
  } else {
    worked = channels_.progress();
    if (!nic_.scheduler.is_idle()) {
      worked |= run_scheduler(Scan::busy_sockets);
      hand_over();
    }
  }
  if (worked) poller.empty_polls_ = 0;
  poller.note_progress();
}

bool Progress::poll_all() {
  const bool pays_for_tick = tick_is_owed_.load(std::memory_order_relaxed);
  if (pays_for_tick) tick_is_owed_.store(false, std::memory_order_relaxed);
  wire_.flush();
  const ProgressMade done = poll_transports(pays_for_tick ? Scan::everything : Scan::busy_sockets);

  hand_over();
  // The kernel wakes a thread that sleeps on the sockets for each packet, even if this poll takes
  // the packet first. Waking it properly lets it move to the tick.
  if (done.on_packets && sleep_.watches_sockets && ++batches_polled_ == batches_worth_a_wake_up)
    wake_thread();
  return done.any();
}

bool Progress::note_poll(const core::CompletionQueue& cq, bool found_completions) {
  if (found_completions && wire_.take_write_is_due()) {
    steps_on_sockets_ = max_steps_on_sockets;
    if (!sleep_.watches_sockets) wake_thread();
  }
  return poller_of(cq).note_result(found_completions);
}

uint64_t Progress::total_polls() const {
  uint64_t sum = 0;
  for (const ShardPoller& poller : std::span(pollers_).first(nic_.shards_used()))
    sum += poller.polls();
  return sum;
}

Progress::Activity Progress::take_activity() {
  Activity activity{total_polls()};
  for (ShardPoller& poller : std::span(pollers_).first(nic_.shards_used())) {
    if (std::exchange(poller.polls_seen_by_thread_, poller.polls()) == poller.polls()) continue;
    activity.has_polled = true;
    activity.awaits_completion |= poller.empty_polls_ != 0;
  }
  return activity;
}

void Progress::note_arming() {
  pollers_[0].count_poll();
  polls_at_arming_ = total_polls();
  wire_.flush();
  hasten_checks();
  if (!sleep_.watches_sockets) wake_thread();
}

void Progress::finish_call() {
  nic_.scheduler.run_tasks();
  if (sleep_.watches_sockets) {
    // An iWARP stream gets no answers, so no packet makes the progress thread move to the tick.
    if (!wire_.is_idle() && ++calls_made_ == calls_worth_a_wake_up) wake_thread();
    return hand_over();
  }
  // The program has been polling. Its next poll sends what this keeps back, or else the tick does.
  wire_.flush_lazily();
  hasten_checks();
}

// The program may never call again, so the progress thread must wake in time for pending work.
void Progress::hand_over() {
  wire_.flush();
  hasten_checks();
  if (!sleep_.watches_sockets) return;
  if (nic_.scheduler.has_tasks() || nic_.scheduler.next_deadline() < sleep_.until) wake_thread();
}

void Progress::wake_thread() {
  const Sleep before = std::exchange(sleep_, {Time{}, true});
  if (!before.watches_sockets) wire_.set_ticking(false);
  if (before.until != Time{}) wake();
}

void Progress::run() {
  for (WakeCause cause = take_lock(WakeCause::poller); !stopping_; cause = take_lock(cause)) {
    wire_.set_ticking(false);
    const Sleep plan = sleep_ = step(cause);
    wire_.set_ticking(!plan.watches_sockets);
    const std::array sockets = wire_.descriptors();
    hasten_checks();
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
    const uint64_t completions = nic_.completions();
    const uint64_t served = nic_.total(core::Counter::wire_requests_served);
    tick_is_owed_.store(false, std::memory_order_relaxed);
    batches_polled_ = calls_made_ = 0;
    wire_.flush();
    if (cause == WakeCause::poller) {
      dispatch();
      channels_.drop_closed_channels();
    }
    const ProgressMade done = poll_transports(Scan::everything);
    wire_.flush();
    const bool completed = nic_.completions() != completions;
    const bool served_a_peer =
        done.on_channels || nic_.total(core::Counter::wire_requests_served) != served;
    return plan_sleep(done.any(), served_a_peer, completed);
  } catch (const std::exception& error) {
    base::warn(base::format("the adapter's thread carries on after an error: {}", error.what()));
    return {nic_.scheduler.now() + 100ms, false};
  }
}

Progress::Sleep Progress::plan_sleep(bool worked, bool served_a_peer, bool completed) {
  const Time now = nic_.scheduler.now();
  const Activity program = take_activity();
  const bool program_polled = program.has_polled;
  if (program_polled || completed) program_active_at_ = now;

  // A program that has what it polled for may now be spinning on memory that only we will write.
  if (served_a_peer && !completed && !program.awaits_completion) {
    steps_on_sockets_ = max_steps_on_sockets;
  } else if (steps_on_sockets_ > 0) {
    --steps_on_sockets_;
  }
  const bool may_be_asleep =
      polls_at_arming_ != 0 && program.polls - polls_at_arming_ < polls_that_outweigh_arming;
  // While a program lives on events, the tick lets peers raise those without ringing the doorbell.
  const bool ticks = may_be_asleep && now - program_active_at_ < program_counts_as_active;
  if (channels_.set_ticking(ticks) || ticks) recheck_rings_at_ = now + tick;
  if (program_polled && steps_on_sockets_ == 0 && !may_be_asleep) {
    polling_since_ = std::min(polling_since_, now);
    return {now + std::clamp((now - polling_since_) / ticks_in_streak, tick, longest_tick), false};
  }
  polling_since_ = never;

  if (worked && now - program_active_at_ > program_counts_as_active) spin_until_ = now + spin_time;
  if (nic_.scheduler.has_tasks()) return {Time{}, true};
  if (now < spin_until_) return {Time{}, true, !worked};

  // A peer may have checked for the doorbell request just before its message became visible.
  if (channels_.ask_for_doorbells()) recheck_rings_at_ = now + tick;
  if (channels_.progress() || nic_.scheduler.has_tasks()) return {Time{}, true};
  if (recheck_rings_at_ <= now) recheck_rings_at_ = never;
  wire_.prepare_to_sleep();
  return {std::min(recheck_rings_at_, nic_.scheduler.next_deadline()), true};
}

}  // namespace urnic::runtime
