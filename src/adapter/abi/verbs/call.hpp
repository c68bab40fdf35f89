// The edge of the C ABI: takes the lock, and turns whatever is thrown into the C convention.
#pragma once

#include <mutex>

#include "adapter/diagnostics/faults/calls.hpp"
#include "adapter/runtime/adapter.hpp"
#include "base/error.hpp"

#define URNIC_EXPORT extern "C" __attribute__((visibility("default")))

namespace urnic::verbs {

// Inside a catch block: sets errno and returns it. Libraries probe limits by failing on purpose, so
// the reason is printed only if the program goes on to fail.
int record_refusal(const char* function) noexcept;

// For what urnic does not do. Sets errno to EOPNOTSUPP and returns it.
int unsupported(const char* function, const char* reason) noexcept;

// For a call that cannot have the lock, because a signal handler has interrupted its holder. One
// that only cleans up succeeds and does nothing, and any other fails with EDEADLK.
[[gnu::cold]] int answer_without_lock(const char* function) noexcept;

// Returns 0 or an errno value.
template <typename Body>
int status_call(const char* function, Body&& body) noexcept {
  const runtime::AdapterGuard guard;
  if (!guard) [[unlikely]]
    return answer_without_lock(function);
  try {
    if (faults::calls_may_fail) [[unlikely]]
      faults::fail_call_if_planned(function);
    body();
    return 0;
  } catch (...) {
    return record_refusal(function);
  }
}

// Returns 0 or -1.
template <typename Body>
int minus_one_call(const char* function, Body&& body) noexcept {
  return status_call(function, body) == 0 ? 0 : -1;
}

// Returns the body's pointer, or null.
template <typename Body>
auto pointer_call(const char* function, Body&& body) noexcept {
  decltype(body()) result = nullptr;
  status_call(function, [&] { result = body(); });
  return result;
}

// Refuses a null pointer to an argument.
template <typename Value>
Value& required(Value* pointer, std::string_view name) {
  if (pointer == nullptr) base::refuse(EINVAL, "{} is null", name);
  return *pointer;
}

// Refuses bits beyond `known`.
void require_known_bits(std::string_view field, uint64_t bits, uint64_t known, int code = EINVAL);

// Fills a structure that the caller's header may have made shorter or longer than ours.
template <typename Value>
void copy_out(const Value& value, void* to, size_t size) {
  std::memset(&required(static_cast<char*>(to), "the result"), 0, size);
  std::memcpy(to, &value, std::min(size, sizeof value));
}

}  // namespace urnic::verbs
