// Exceptions that had no caller to go to, such as that of a task that nobody awaits.
#pragma once

#include <exception>

namespace urnic::zerocopy::detail {

// Throws the oldest exception that this thread gave to `throw_later`, if there is one.
void throw_if_any_is_kept();
// Prints it on stderr, for when no wait is left to throw it.
void report_uncaught(const std::exception_ptr& exception) noexcept;

}  // namespace urnic::zerocopy::detail
