// Several operations as one: waiting for all or for the first, and ending them with a scope.
#pragma once

#include <vector>

#include "urnic/zerocopy/node.hpp"

namespace urnic::zerocopy {

namespace detail {

using Operations = std::vector<std::shared_ptr<Operation>>;

template <typename Argument>
concept OperationOrRange = std::derived_from<Argument, Handle> ||
    std::derived_from<std::ranges::range_value_t<Argument>, Handle>;

template <OperationOrRange... Arguments>
Operations operations_of(const Arguments&... arguments) {
  Operations operations;
  [[maybe_unused]] const auto add = [&]<typename Argument>(const Argument& argument) {
    if constexpr (std::derived_from<Argument, Handle>) {
      operations.push_back(operation_of(argument));
    } else {
      for (const Handle& handle : argument) operations.push_back(operation_of(handle));
    }
  };
  (add(arguments), ...);
  return operations;
}

Pending<Result> all_of(Operations parts);
Pending<First> first_of(Operations parts);

}  // namespace detail

// Takes operations of one node, and ranges of them. Completes when they all have, with the sum of
// their bytes or with the first failure. Cancelling it cancels them all.
template <detail::OperationOrRange... Arguments>
[[nodiscard]] Pending<Result> when_all(const Arguments&... operations) {
  return detail::all_of(detail::operations_of(operations...));
}

// Completes when one of them has. The others go on, also if this is cancelled.
template <detail::OperationOrRange... Arguments>
[[nodiscard]] Pending<First> when_any(const Arguments&... operations) {
  return detail::first_of(detail::operations_of(operations...));
}

// Declare it after the buffers. However its block ends, no operation that was added outlives it.
class Scope {
 public:
  Scope() = default;
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  // Cancels what is still pending, waits until its buffers are safe, and runs its callbacks.
  ~Scope();

  // Each returns its argument.
  template <typename Outcome>
  Pending<Outcome> add(Pending<Outcome> operation) {
    keep(operation);
    return operation;
  }
  Loan add(Loan loan);
  Calling add(Calling calling);
  Broadcasting add(Broadcasting broadcasting);

  // Completes when all that was added so far has, like when_all.
  [[nodiscard]] Pending<Result> join() const;

 private:
  void keep(const detail::Handle& handle);

  std::vector<detail::Handle> handles_;
  // What the completed operations gave, since their handles are not kept.
  Result completed_;
};

}  // namespace urnic::zerocopy
