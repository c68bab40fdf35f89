// The handle of an operation. Wait for its completion, attach a callback, or co_await it.
#pragma once

#include <chrono>
#include <coroutine>
#include <functional>
#include <memory>
#include <utility>

#include "urnic/zerocopy/result.hpp"

namespace urnic::zerocopy {

using Clock = std::chrono::steady_clock;

namespace detail {

class Engine;

struct Operation {
  std::shared_ptr<Engine> engine;

  // Only the program's thread touches these.
  std::function<void()> continuation;
  bool delivered = false;

  // The engine's lock guards these, and the result until it is delivered.
  Result* result = nullptr;
  std::function<void(Status)> abort;
  Clock::time_point deadline = Clock::time_point::max();
  bool finished = false;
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

}  // namespace detail

// The operation completes exactly once, when its buffer is safe to touch, and only while the
// program is in a wait or in Node::progress. Dropping this handle does not stop it.
template <typename Outcome>
class Pending {
 public:
  explicit Pending(std::shared_ptr<detail::OperationOf<Outcome>> operation)
      : operation_(std::move(operation)) {}

  bool done() const { return operation_->delivered; }

  // Runs the node's callbacks until this operation is complete.
  Outcome wait() const {
    if (!done()) detail::wait_for(*operation_);
    return operation_->outcome;
  }

  // Like wait, but throws Error unless the status is ok.
  Outcome value() const {
    const Outcome outcome = wait();
    if (!outcome) detail::throw_failure(*operation_);
    return outcome;
  }

  // Has `callback` called once, later, even if the operation is complete already.
  const Pending& then(std::function<void(const Outcome&)> callback) const {
    detail::continue_with(operation_, [callback = std::move(callback),
                                       outcome = &operation_->outcome] { callback(*outcome); });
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
  Outcome await_resume() const { return operation_->outcome; }

 private:
  std::shared_ptr<detail::OperationOf<Outcome>> operation_;
};

}  // namespace urnic::zerocopy
