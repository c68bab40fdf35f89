#include "runtime/progress.hpp"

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

Progress::Progress(base::Lock& lock, nic::Nic& nic, base::Poller& poller, WireTransport& wire,
                   direct::Exchange& exchange, control::Noticeboard& board)
    : lock_(lock), nic_(nic), poller_(poller), wire_(wire), exchange_(exchange), board_(board) {
  {
    const SignalsBlocked blocked;
    thread_ = std::thread([this] { run_thread(); });
  }
  for (base::Backoff backoff; !board_.owner_lives();) backoff.wait();
}

Progress::~Progress() {
  {
    const std::lock_guard guard(lock_);
    stopping_ = true;
  }
  alarm_.post();
  thread_.join();
}

bool Progress::work(bool thorough) {
  bool worked = exchange_.progress();
  worked |= wire_.receive(thorough);
  if (thorough || polls_ % polls_between_timer_checks == 0) nic_.agenda.run_timers();
  worked |= nic_.agenda.run_tasks();
  return worked;
}

void Progress::poll() {
  wire_.expect_quick_replies(true);
  if (work(false)) empty_polls_ = 0;
  wire_.expect_quick_replies(false);
  hand_over();
}

bool Progress::note_poll(bool found_completions) {
  ++polls_;
  empty_polls_ = found_completions ? 0 : empty_polls_ + 1;
  return empty_polls_ % empty_polls_between_yields == empty_polls_between_yields - 1;
}

void Progress::note_arming() {
  polls_at_arming_ = ++polls_;
  if (!sleep_.watches_sockets) wake_thread();
}

// The caller may never come back, so the thread must wake in time for whatever is left.
void Progress::hand_over() {
  wire_.flush();
  if (!sleep_.watches_sockets) return;
  if (nic_.agenda.has_tasks() || nic_.agenda.next_deadline() < sleep_.until) wake_thread();
}

void Progress::wake_thread() {
  if (std::exchange(sleep_, {Time{}, true}).until != Time{}) alarm_.post();
}

void Progress::run_thread() {
  prctl(PR_SET_NAME, "urnic");
  prctl(PR_SET_TIMERSLACK, Duration(1us).count());
  board_.begin_life();
  for (bool poller_is_ready = true;;) {
    std::unique_lock guard(lock_);
    if (stopping_) break;
    sleep_ = take_step(poller_is_ready);
    const Sleep plan = sleep_;
    const std::array sockets = wire_.descriptors();
    guard.unlock();
    poller_is_ready = sleep(plan, sockets);
  }
  board_.end_life();
}

Progress::Sleep Progress::take_step(bool poller_is_ready) {
  try {
    const uint64_t completions = nic_.completions;
    if (poller_is_ready) {
      poller_.dispatch();
      exchange_.drop_closed_channels();
    }
    const bool worked = work(true);
    wire_.flush();
    return plan_sleep(worked, nic_.completions != completions);
  } catch (const std::exception& error) {
    base::say(base::format("the adapter's thread carries on after an error: {}", error.what()));
    return {nic_.agenda.now() + 100ms, false};
  }
}

Progress::Sleep Progress::plan_sleep(bool worked, bool completed) {
  const Time now = nic_.agenda.now();
  const bool program_polled = std::exchange(polls_seen_, polls_) != polls_;
  if (program_polled || completed) program_active_at_ = now;

  // A program that has what it polled for may now be spinning on memory that only we will write.
  const bool program_awaits_completion = program_polled && empty_polls_ != 0;
  if (worked && !completed && !program_awaits_completion) {
    vigilance_ = full_vigilance;
  } else if (vigilance_ > 0) {
    --vigilance_;
  }
  const bool may_be_asleep =
      polls_at_arming_ != 0 && polls_ - polls_at_arming_ < polls_that_outweigh_arming;
  if (program_polled && vigilance_ == 0 && !may_be_asleep) return {now + tick, false};

  if (worked && now - program_active_at_ > program_counts_as_active) spin_until_ = now + spin_time;
  if (now < spin_until_ || nic_.agenda.has_tasks()) return {Time{}, true};

  // A neighbour may have missed the request for a doorbell by an instant.
  if (exchange_.ask_for_doorbells()) look_again_at_ = now + tick;
  if (exchange_.progress() || nic_.agenda.has_tasks()) return {Time{}, true};
  if (look_again_at_ <= now) look_again_at_ = never;
  return {std::min(look_again_at_, nic_.agenda.next_deadline()), true};
}

// Returns whether the poller has something.
bool Progress::sleep(const Sleep& plan, const std::array<int, 2>& sockets) const {
  std::array<pollfd, 4> watched{{{poller_.descriptor(), POLLIN, 0},
                                 {alarm_.descriptor(), POLLIN, 0},
                                 {sockets[0], POLLIN, 0},
                                 {sockets[1], POLLIN, 0}}};
  const Duration left = plan.until == Time{} ? 0ns : plan.until - nic_.agenda.now();
  const timespec timeout = to_timespec(std::max(left, 0ns));
  const nfds_t count = plan.watches_sockets && left > 0ns ? watched.size() : 2;
  ppoll(watched.data(), count, plan.until == never ? nullptr : &timeout, nullptr);
  if (watched[1].revents != 0) alarm_.try_take();
  return watched[0].revents != 0;
}

}  // namespace urnic::runtime
