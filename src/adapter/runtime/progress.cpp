#include "adapter/runtime/progress.hpp"

#include <poll.h>
#include <sys/prctl.h>

#include <csignal>
#include <mutex>

#include "base/text.hpp"

namespace urnic::runtime {
namespace {

constexpr Duration tick = 1ms;

// With a program that only serves, the thread has a core to itself, and more requests will follow.
constexpr Duration spin_time = 50us;
constexpr Duration program_counts_as_active = 2ms;

// For how many wake-ups the thread stays on the sockets after it did what no poll would have done.
constexpr unsigned full_vigilance = 16;

// After so many polls, a program that once armed a CQ is evidently not asleep.
constexpr uint64_t polls_that_outweigh_arming = 1000;

constexpr uint32_t packets_worth_a_wake_up = 8;
constexpr uint32_t polls_between_timer_checks = 4;
constexpr uint32_t empty_polls_between_yields = 256;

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

Progress::Progress(base::Lock& lock, core::Nic& nic, base::Poller& poller,
                   transport::WireTransport& wire, direct::ChannelSet& channels,
                   fabric::SharedState& shared_state)
    : lock_(lock),
      nic_(nic),
      poller_(poller),
      wire_(wire),
      channels_(channels),
      shared_state_(shared_state) {
  {
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run_thread(); });
  }
  for (base::Backoff backoff; !shared_state_.is_alive();) backoff.wait();
}

Progress::~Progress() {
  {
    const std::lock_guard guard(lock_);
    stopping_ = true;
  }
  alarm_.post();
  thread_.join();
}

Progress::Work Progress::work(bool thorough) {
  Work done{.for_local_peers = channels_.progress(), .on_packets = wire_.receive(thorough)};
  if (thorough || polls_ % polls_between_timer_checks == 0) nic_.scheduler.run_timers();
  done.on_tasks = nic_.scheduler.run_tasks();
  return done;
}

void Progress::poll() {
  const bool pays_for_tick = tick_is_owed_.load(std::memory_order_relaxed);
  if (pays_for_tick) tick_is_owed_.store(false, std::memory_order_relaxed);
  wire_.flush();
  const Work done = work(pays_for_tick);
  if (done.any()) empty_polls_ = 0;
  hand_over();
  // Each packet stirs a thread that sleeps on the sockets, but it finds nothing and sleeps on.
  if (done.on_packets && sleep_.watches_sockets && ++packets_missed_ == packets_worth_a_wake_up)
    wake_thread();
}

bool Progress::note_poll(bool found_completions) {
  if (found_completions && wire_.take_write_is_due()) {
    vigilance_ = full_vigilance;
    if (!sleep_.watches_sockets) wake_thread();
  }
  ++polls_;
  empty_polls_ = found_completions ? 0 : empty_polls_ + 1;
  return empty_polls_ % empty_polls_between_yields == empty_polls_between_yields - 1;
}

void Progress::note_arming() {
  polls_at_arming_ = ++polls_;
  wire_.flush();
  if (!sleep_.watches_sockets) wake_thread();
}

void Progress::finish_call() {
  nic_.scheduler.run_tasks();
  if (sleep_.watches_sockets) return hand_over();
  // The program has been polling. Its next poll sends what this keeps back, or else the tick does.
  wire_.flush_lazily();
}

// The caller may never come back, so the thread must wake in time for whatever is left.
void Progress::hand_over() {
  wire_.flush();
  if (!sleep_.watches_sockets) return;
  if (nic_.scheduler.has_tasks() || nic_.scheduler.next_deadline() < sleep_.until) wake_thread();
}

void Progress::wake_thread() {
  if (std::exchange(sleep_, {Time{}, true}).until != Time{}) alarm_.post();
}

void Progress::run_thread() {
  prctl(PR_SET_NAME, "urnic");
  prctl(PR_SET_TIMERSLACK, Duration(1us).count());
  shared_state_.mark_alive();
  for (Cause cause = Cause::poller;;) {
    cause = take_lock(cause);
    std::unique_lock guard(lock_, std::adopt_lock);
    if (stopping_) break;
    sleep_ = take_step(cause == Cause::poller);
    const Sleep plan = sleep_;
    const std::array sockets = wire_.descriptors();
    guard.unlock();
    cause = sleep(plan, sockets);
  }
  shared_state_.mark_exited();
}

// A tick often takes the core from the very thread that holds the lock. Waiting would stall both,
// so the tick's work is left to the program's next poll, for as long as polls keep coming.
Progress::Cause Progress::take_lock(Cause cause) {
  while (cause == Cause::tick) {
    if (lock_.try_lock_for(0ns)) return cause;
    if (tick_is_owed_.exchange(true, std::memory_order_relaxed)) break;
    cause = sleep({nic_.scheduler.now() + tick, false}, {-1, -1});
  }
  lock_.lock();
  return cause;
}

Progress::Sleep Progress::take_step(bool poller_is_ready) {
  try {
    const uint64_t completions = nic_.completions;
    const uint64_t served = nic_.counters[core::Counter::wire_requests_served];
    tick_is_owed_.store(false, std::memory_order_relaxed);
    packets_missed_ = 0;
    wire_.flush();
    if (poller_is_ready) {
      poller_.dispatch();
      channels_.drop_closed_channels();
    }
    const Work done = work(true);
    wire_.flush();
    const bool completed = nic_.completions != completions;
    const bool served_a_peer =
        done.for_local_peers || nic_.counters[core::Counter::wire_requests_served] != served;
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
    vigilance_ = full_vigilance;
  } else if (vigilance_ > 0) {
    --vigilance_;
  }
  const bool may_be_asleep =
      polls_at_arming_ != 0 && polls_ - polls_at_arming_ < polls_that_outweigh_arming;
  if (program_polled && vigilance_ == 0 && !may_be_asleep) return {now + tick, false};

  if (worked && now - program_active_at_ > program_counts_as_active) spin_until_ = now + spin_time;
  if (now < spin_until_ || nic_.scheduler.has_tasks()) return {Time{}, true};

  // A neighbour may have missed the request for a doorbell by an instant.
  if (channels_.ask_for_doorbells()) look_again_at_ = now + tick;
  if (channels_.progress() || nic_.scheduler.has_tasks()) return {Time{}, true};
  if (look_again_at_ <= now) look_again_at_ = never;
  return {std::min(look_again_at_, nic_.scheduler.next_deadline()), true};
}

Progress::Cause Progress::sleep(const Sleep& plan, const std::array<int, 2>& sockets) const {
  std::array<pollfd, 4> watched{{{poller_.descriptor(), POLLIN, 0},
                                 {alarm_.descriptor(), POLLIN, 0},
                                 {sockets[0], POLLIN, 0},
                                 {sockets[1], POLLIN, 0}}};
  const Duration left = plan.until == Time{} ? 0ns : plan.until - nic_.scheduler.now();
  const timespec timeout = to_timespec(std::max(left, 0ns));
  const nfds_t count = plan.watches_sockets && left > 0ns ? watched.size() : 2;
  ppoll(watched.data(), count, plan.until == never ? nullptr : &timeout, nullptr);
  if (watched[1].revents != 0) alarm_.try_take();
  if (watched[0].revents != 0) return Cause::poller;
  return plan.watches_sockets || watched[1].revents != 0 ? Cause::other : Cause::tick;
}

}  // namespace urnic::runtime
