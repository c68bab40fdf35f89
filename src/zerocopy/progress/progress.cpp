#include "zerocopy/progress/progress.hpp"

#include "zerocopy/base/exceptions.hpp"

namespace urnic::zerocopy::detail {
namespace {

// How long the program may make no progress before the progress thread takes over.
constexpr Clock::duration usual_takeover_delay = 4ms;
constexpr Clock::duration event_loop_takeover_delay = 100us;

constexpr unsigned steps_between_clock_reads = 128;
constexpr int max_steps_without_blocking = 64;

// Polling for rdma_cm events takes a system call, so it is rate-limited.
constexpr Clock::duration event_interval = 1ms;
constexpr Clock::duration busy_event_interval = 20us;

}  // namespace

void Progress::take_lock_from_thread() {
  program_wants_lock_ = true;
  mutex_.lock();
  program_wants_lock_ = false;
}

Progress::Progress(const Adapters& adapters, Connections& connections, Scheduler& scheduler,
                   Clock::duration spin_time, bool is_oversubscribed)
    : adapters_(adapters),
      connections_(connections),
      scheduler_(scheduler),
      spin_time_(spin_time),
      is_oversubscribed_(is_oversubscribed),
      takeover_delay_(usual_takeover_delay) {}

bool Progress::step(Scan scan) {
  bool worked = connections_.poll_completions();
  if (scheduler_.has_deferred()) {
    scheduler_.run_deferred();
    worked = true;
  }
  if (scan == Scan::full || ++steps_ % steps_between_clock_reads == 0) worked |= check_clock(scan);
  return worked || connections_.has_ended_links() || on_idle_();
}

[[gnu::noinline]] bool Progress::check_clock(Scan scan) {
  const Time now = Clock::now();
  bool worked = scheduler_.run_timers(now);
  if (scan == Scan::full || now >= next_event_check_) {
    worked |= connections_.poll_events();
    next_event_check_ =
        now + (connections_.awaits_cm_event() ? busy_event_interval : event_interval);
  }
  return worked;
}

void Progress::arm() {
  for (const std::unique_ptr<Device>& device : adapters_.devices()) device->arm();
}

unsigned Progress::sleep(Time until, const EventFd* wakeup) const {
  std::array<pollfd, 1 + 2 * max_rails> watched{
      {{wakeup != nullptr ? wakeup->number() : -1, POLLIN, 0}}};
  for (size_t rail = 0; rail < adapters_.size(); ++rail) {
    watched[1 + 2 * rail] = {adapters_[rail].completion_descriptor(), POLLIN, 0};
    watched[2 + 2 * rail] = {adapters_[rail].cm_channel()->fd, POLLIN, 0};
  }
  poll_until(std::span(watched).first(1 + 2 * adapters_.size()), until);
  if (watched[0].revents != 0) wakeup->clear();
  unsigned rails = 0;
  for (size_t rail = 0; rail < adapters_.size(); ++rail) {
    if (watched[1 + 2 * rail].revents != 0) rails |= 1U << rail;
  }
  return rails;
}

void Progress::take_cq_events(unsigned rails) {
  for (; rails != 0; rails &= rails - 1) adapters_[std::countr_zero(rails)].take_cq_event();
}

// The caller sleeps with the lock held, which keeps the progress thread blocked at no cost.
[[gnu::noinline]] bool Progress::rest(Idleness& idleness, std::optional<Time> until) {
  const bool spins_alone = spin_time_ > 0ns && !is_oversubscribed_;
  if (spins_alone && ++idleness.steps % steps_between_clock_reads != 0) return true;
  const Time now = Clock::now();
  if (until && now >= *until) return false;
  if (idleness.since == never) idleness.since = now;
  if (now - idleness.since < spin_time_) {
    yield_if_oversubscribed();
    return true;
  }
  arm();
  if (step(Scan::full)) return true;
  take_cq_events(
      sleep(std::min(scheduler_.next_timer(), until.value_or(never)), until ? &woken_ : nullptr));
  return true;
}

void Progress::wake() {
  if (!is_woken_.exchange(true)) woken_.set();
}

OperationPtr Progress::take_ready() {
  OperationPtr operation = scheduler_.take_ready();
  operation->delivered = true;
  if (!operation->continuation) return nullptr;
  in_callback_ = true;
  return operation;
}

[[gnu::noinline]] void Progress::run_callback(Operation& operation, bool is_nested) {
  const auto leave = [is_nested](Progress* progress) {
    const Guard guard(*progress);
    progress->in_callback_ = is_nested;
  };
  const std::unique_ptr<Progress, decltype(leave)> on_exit(this, leave);
  std::exchange(operation.continuation, nullptr)();
}

[[gnu::flatten]] void Progress::deliver_next(bool is_closed, const Operation* awaited) {
  OperationPtr operation;
  {
    const Guard guard(*this);
    if (in_callback_) {
      throw Error(Status::invalid, "a callback or a coroutine cannot wait; use then or co_await");
    }
    throw_if_any_is_kept();
    do {
      work_until([&] {
        if (scheduler_.ready_count() != 0) return true;
        if (!is_closed || scheduler_.has_deferred()) return false;
        throw Error(Status::closed, "the node is closed, so the wait would never end");
      });
      scheduler_.deliver_until_callback();
      if (awaited != nullptr && awaited->delivered) return;
      if (scheduler_.ready_count() != 0) operation = take_ready();
    } while (!operation && awaited != nullptr);
  }
  if (!operation) return;
  run_callback(*operation, false);
  throw_if_any_is_kept();
}

size_t Progress::deliver_ready(std::optional<Time> wait_until) {
  size_t due = 0;
  {
    const Guard guard(*this);
    if (in_callback_) return 0;
    throw_if_any_is_kept();
    if (wait_until)
      work_until([&] { return scheduler_.ready_count() != 0 || take_wake(); }, wait_until);
    for (int count = 0; count < max_steps_without_blocking && poll();) ++count;
    scheduler_.run_timers(Clock::now());
    due = scheduler_.ready_count();
  }
  size_t count = 0;
  for (; count < due; ++count) {
    OperationPtr operation;
    {
      const Guard guard(*this);
      // A callback that starts an operation may have swept the queue.
      if (scheduler_.ready_count() == 0) break;
      operation = take_ready();
    }
    if (operation) run_callback(*operation, false);
  }
  throw_if_any_is_kept();
  return count;
}

void Progress::deliver_early(const OperationPtr& operation) {
  operation->delivered = true;
  if (!operation->continuation) return;
  bool is_nested = false;
  {
    const Guard guard(*this);
    is_nested = std::exchange(in_callback_, true);
  }
  run_callback(*operation, is_nested);
}

void Progress::yield_if_oversubscribed() const {
  if (is_oversubscribed_) std::this_thread::yield();
}

void Progress::serve_event_loop() { takeover_delay_ = event_loop_takeover_delay; }

void Progress::start_thread(std::function<bool()> on_idle) {
  on_idle_ = std::move(on_idle);
  thread_ = start_library_thread("zerocopy", [this] { run_thread(); });
}

void Progress::stop_thread() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  wakeup_.set();
  thread_.join();
}

void Progress::run_thread() {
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
    arm();
    if (step(Scan::full)) continue;

    const Time until = scheduler_.next_timer();
    thread_sleeps_on_network_ = true;
    lock.unlock();
    const unsigned rails = sleep(until, &wakeup_);
    // The program is making progress again, and may hold the lock for a long time.
    if (program_steps() != steps_seen) return;
    lock.lock();
    thread_sleeps_on_network_ = false;
    take_cq_events(rails);
  }
}

}  // namespace urnic::zerocopy::detail
