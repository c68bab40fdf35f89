// A coroutine type, for programs that have none of their own.
#pragma once

#include <coroutine>
#include <exception>
#include <memory>
#include <utility>

namespace urnic::zerocopy {

namespace detail {

// Keeps the exception for this thread's next wait to throw.
void throw_later(const std::exception_ptr& exception) noexcept;

}  // namespace detail

// Starts at once, and runs to its end even if this handle is dropped. Node::run or another
// coroutine waits for it, and gets its exception. If none does, the thread's next wait throws it.
class Task {
  struct State {
    ~State() {
      if (exception && !was_awaited) detail::throw_later(exception);
    }

    bool done = false;
    bool was_awaited = false;
    std::exception_ptr exception;
    std::coroutine_handle<> waiter = std::noop_coroutine();
  };

  struct FinalAwaiter : std::suspend_always {
    template <typename Promise>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> ended) const noexcept {
      const std::shared_ptr<State> state = std::move(ended.promise().state);
      ended.destroy();
      state->done = true;
      return state->waiter;
    }
  };

 public:
  struct promise_type {
    std::shared_ptr<State> state = std::make_shared<State>();

    Task get_return_object() const { return Task(state); }
    std::suspend_never initial_suspend() const { return {}; }
    FinalAwaiter final_suspend() const noexcept { return {}; }
    void return_void() const {}
    void unhandled_exception() const { state->exception = std::current_exception(); }
  };

  Task(Task&&) = default;
  Task& operator=(Task&&) = default;

  bool done() const { return state_->done; }

  bool await_ready() const { return done(); }
  void await_suspend(std::coroutine_handle<> waiter) const { state_->waiter = waiter; }
  void await_resume() const {
    state_->was_awaited = state_->done;
    if (state_->exception) std::rethrow_exception(state_->exception);
  }

 private:
  explicit Task(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

}  // namespace urnic::zerocopy
