#include "zerocopy/base/exceptions.hpp"

#include <cstdio>
#include <list>

#include "urnic/zerocopy/task.hpp"

namespace urnic::zerocopy::detail {
namespace {

enum class Kept : char { none, some, thread_has_ended };
constinit thread_local Kept kept = Kept::none;

struct KeptExceptions : std::list<std::exception_ptr> {
  ~KeptExceptions() {
    kept = Kept::thread_has_ended;
    for (const std::exception_ptr& exception : *this) report_uncaught(exception);
  }
};

KeptExceptions& kept_exceptions() {
  thread_local KeptExceptions exceptions;
  return exceptions;
}

}  // namespace

void throw_later(const std::exception_ptr& exception) noexcept try {
  if (kept == Kept::thread_has_ended) return report_uncaught(exception);
  kept_exceptions().push_back(exception);
  kept = Kept::some;
} catch (const std::bad_alloc&) {
  report_uncaught(exception);
}

void throw_if_any_is_kept() {
  if (kept != Kept::some) return;
  const std::exception_ptr oldest = kept_exceptions().front();
  kept_exceptions().pop_front();
  if (kept_exceptions().empty()) kept = Kept::none;
  std::rethrow_exception(oldest);
}

void report_uncaught(const std::exception_ptr& exception) noexcept {
  const char* const format =
      "urnic::zerocopy: a task or a callback threw, and no wait was left: %s\n";
  try {
    std::rethrow_exception(exception);
  } catch (const std::exception& error) {
    std::fprintf(stderr, format, error.what());
  } catch (...) {
    std::fprintf(stderr, format, "not a std::exception");
  }
}

}  // namespace urnic::zerocopy::detail
