#include "simulator/direct/machine.hpp"

// AddressSanitizer must be told of each change of stack. Without it, these are null.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void**, const void*, size_t);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);
// NOLINTEND(bugprone-reserved-identifier)

namespace urnic::sim {
namespace {

constexpr Duration step_time = 5ns;

// `is_last` says that the calling coroutine never runs again.
void switch_context(ucontext_t& from, const ucontext_t& to, ConstBytes stack, bool is_last) {
  void* fake_stack = nullptr;
  const bool is_sanitized = __sanitizer_start_switch_fiber != nullptr;
  if (is_sanitized)
    __sanitizer_start_switch_fiber(is_last ? nullptr : &fake_stack, stack.data(), stack.size());
  swapcontext(&from, &to);
  if (is_sanitized) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

}  // namespace

Machine::Machine(Rng& rng)
    : rng_(rng),
      switch_chance_(rng.one_of({0.02, 0.2, 0.6})),
      stall_chance_(rng.one_of({0.0, 0.01, 0.05})),
      longest_store_delay_(rng.one_of<Duration>({0ns, 2us, 40us})),
      longest_wake_up_(rng.one_of<Duration>({5us, 200us})) {
  base::memory_model = this;
}

void Machine::spawn(ThreadGroup& group, std::function<void()> body) {
  Thread& thread = threads_.emplace_back(Thread{group, std::move(body), now_ + rng_.up_to(100us)});
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack.bytes().data(), 0, thread.stack.bytes().size()};
  makecontext(&thread.context, enter_thread, 0);
}

void Machine::enter_thread() {
  auto& machine = *static_cast<Machine*>(base::memory_model);
  if (__sanitizer_finish_switch_fiber != nullptr) {
    __sanitizer_finish_switch_fiber(nullptr, &machine.main_stack_, &machine.main_stack_bytes_);
  }
  try {
    machine.running_->body();
  } catch (const std::exception&) {
    machine.error_ = std::current_exception();
  }
  machine.running_->has_ended = true;
  machine.suspend();
}

bool Machine::run(Duration limit, const std::function<bool()>& is_done) {
  for (const Time end = now_ + limit; !is_done();) {
    if (!actions_.empty() && actions_.begin()->first <= steps_) {
      actions_.extract(actions_.begin()).mapped()();
      continue;
    }
    Thread* thread = next_thread();
    if (thread == nullptr) return false;
    now_ = std::max({now_, thread->ready_at, thread->group.stopped_until});
    if (now_ > end) return false;
    resume(*thread);
    if (error_) std::rethrow_exception(error_);
  }
  actions_.clear();
  return true;
}

Machine::Thread* Machine::next_thread() {
  Thread* next = nullptr;
  Time earliest = never;
  for (Thread& thread : threads_) {
    if (thread.is_ready != nullptr && (*thread.is_ready)()) {
      thread.is_ready = nullptr;
      thread.ready_at = std::min(thread.ready_at, now_ + rng_.up_to(longest_wake_up_));
    }
    const Time time = std::max(thread.ready_at, thread.group.stopped_until);
    if (time < earliest) {
      earliest = time;
      next = &thread;
    }
  }
  return next;
}

void Machine::resume(Thread& thread) {
  for (Thread& each : threads_) commit_stores(each.group, now_);
  ++switches_;
  thread.is_ready = nullptr;
  running_ = &thread;
  switch_context(main_context_, thread.context, thread.stack.bytes(), false);
  running_ = nullptr;
  if (!thread.has_ended) return;
  commit_stores(thread.group, never);
  threads_.remove_if([](const Thread& each) { return each.has_ended; });
}

void Machine::suspend() {
  switch_context(running_->context, main_context_,
                 {static_cast<const std::byte*>(main_stack_), main_stack_bytes_},
                 running_->has_ended);
}

void Machine::step() {
  now_ += step_time;
  ++steps_;
  if (rng_.hits(switch_chance_)) return sleep_for(rng_.up_to(rng_.hits(stall_chance_) ? 3ms : 3us));
  if (!actions_.empty() && actions_.begin()->first <= steps_) sleep_for(0ns);
}

void Machine::sleep_for(Duration duration) {
  running_->ready_at = now_ + duration;
  suspend();
}

void Machine::sleep_until(Time deadline, const std::function<bool()>& is_ready) {
  while (now_ < deadline && !is_ready()) {
    running_->ready_at = deadline;
    running_->is_ready = &is_ready;
    suspend();
  }
}

void Machine::commit_stores(ThreadGroup& group, Time until) {
  for (; !group.stores.empty() && group.stores.front().visible_at <= until;
       group.stores.pop_front()) {
    const ThreadGroup::Store& oldest = group.stores.front();
    std::memcpy(oldest.place, &oldest.value, oldest.size);
  }
}

void Machine::fence() {
  if (running_ == nullptr) return;
  step();
  commit_stores(running_->group, never);
}

// The thread is preempted after it has read the value, so that it may act on a stale one.
void Machine::load(const void* place, Bytes value) {
  if (running_ == nullptr) return;
  for (const ThreadGroup::Store& own : running_->group.stores) {
    if (own.place == place) std::memcpy(value.data(), &own.value, value.size());
  }
  step();
}

void Machine::store(void* place, ConstBytes value) {
  if (running_ == nullptr) return copy_bytes(static_cast<std::byte*>(place), value);
  step();
  ThreadGroup::Store delayed{place, 0, value.size(), now_ + rng_.up_to(longest_store_delay_)};
  std::memcpy(&delayed.value, value.data(), value.size());
  running_->group.stores.push_back(delayed);
}

}  // namespace urnic::sim
