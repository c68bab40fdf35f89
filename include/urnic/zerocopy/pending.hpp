// The handle of an operation. Wait for its completion, attach a callback, or co_await it.
#pragma once

#include <chrono>
#include <coroutine>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "urnic/zerocopy/result.hpp"

namespace urnic::zerocopy {

using Clock = std::chrono::steady_clock;

namespace detail {

class Engine;

struct Operation {
  // Part of the library that waits for this operation.
  struct Observer {
    const Operation* owner;
    std::function<void()> notify;
  };

  std::shared_ptr<Engine> engine;  // It is null if the library started the operation for itself.

  // Only the program's thread touches these.
  std::function<void()> continuation;
  int handles = 0;
  int exceptions = 0;        // How many were unwinding the stack when it started.
  bool interrupted = false;  // An exception has left a wait for it.
  bool delivered = false;

  // The engine's lock guards these, and the result until it is delivered.
  bool finished = false;
  bool abandoned = false;
  Result* result = nullptr;
  std::function<void(Status)> abort;
  Clock::time_point deadline = Clock::time_point::max();
  std::vector<Observer> observers;
  std::vector<std::shared_ptr<Operation>> parts;  // The arguments of when_all or when_any.
};

template <typename Outcome>
struct OperationOf : Operation {
  OperationOf() { result = &outcome; }
  Outcome outcome;
};

void wait_for(Operation& operation);
void continue_with(const std::shared_ptr<Operation>& operation, std::function<void()> next);
void cancel(Operation& operation);
void set_deadline(Operation& operation, Clock::time_point deadline);
Clock::time_point after(Clock::duration time);
[[noreturn]] void throw_failure(const Operation& operation);
void on_last_handle(const std::shared_ptr<Operation>& operation) noexcept;

// One of the program's references to an operation.
class Handle {
 public:
  explicit Handle(std::shared_ptr<Operation> operation) : operation_(std::move(operation)) {
    if (operation_) ++operation_->handles;
  }
  Handle(const Handle& other) : Handle(other.operation_) {}
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle other) noexcept {
    operation_.swap(other.operation_);
    return *this;
  }
  ~Handle() {
    if (operation_ && --operation_->handles == 0 && !operation_->delivered) {
      on_last_handle(operation_);
    }
  }

  friend const std::shared_ptr<Operation>& operation_of(const Handle& handle) {
    return handle.operation_;
  }

 protected:
  std::shared_ptr<Operation> operation_;
};

}  // namespace detail

// The operation completes exactly once, when its buffer is safe to touch, and only while the
// program is in a wait or in Node::progress. Dropping this handle does not stop it. But if an
// exception destroys the last handle, that cancels the operation and waits until its buffer is
// safe.
template <typename Outcome>
class Pending : public detail::Handle {
 public:
  explicit Pending(std::shared_ptr<detail::OperationOf<Outcome>> operation)
      : Handle(std::move(operation)) {}

  [[nodiscard]] bool done() const { return operation_->delivered; }

  // Runs the node's callbacks until this operation is complete.
  [[nodiscard("it may have failed: check the outcome, or call value()")]] Outcome wait() const {
    if (!done()) detail::wait_for(*operation_);
    return outcome();
  }

  // Like wait, but throws Error unless the status is ok.
  Outcome value() const {
    const Outcome outcome = wait();
    if (!outcome) detail::throw_failure(*operation_);
    return outcome;
  }

  // Has `callback` called once, later, even if the operation is complete already.
  const Pending& then(std::function<void(const Outcome&)> callback) const {
    detail::continue_with(
        operation_, [callback = std::move(callback), outcome = &outcome()] { callback(*outcome); });
    return *this;
  }

  // These request cancellation. An operation whose transfer has begun completes normally.
  void cancel() const { detail::cancel(*operation_); }
  Pending until(Clock::time_point deadline) const {
    detail::set_deadline(*operation_, deadline);
    return *this;
  }
  Pending within(Clock::duration time) const { return until(detail::after(time)); }

  bool await_ready() const { return done(); }
  void await_suspend(std::coroutine_handle<> coroutine) const {
    detail::continue_with(operation_, [coroutine] { coroutine.resume(); });
  }
  [[nodiscard("it may have failed: check the outcome")]] Outcome await_resume() const {
    return outcome();
  }

 private:
  const Outcome& outcome() const { return static_cast<const Outcome&>(*operation_->result); }
};

}  // namespace urnic::zerocopy
