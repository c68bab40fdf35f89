#include "verbs/call.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace urnic::verbs {
namespace {

// Guarded by the adapter's lock. Plain data, because it is read while the process exits.
struct {
  pid_t pid;
  std::array<char, 640> text;
} latest_refusal;

void tell_latest_refusal(int status, void* /*unused*/) {
  // The lock is not taken: the exiting thread may be in a signal handler, and hold it.
  if (status == 0 || latest_refusal.pid != getpid()) return;
  try {
    if (base::Settings::from_environment().quiet) return;
    base::say(base::format("the last thing that failed on the adapter:\n  {}",
                           latest_refusal.text.data()));
  } catch (const std::exception&) {
    // Bad settings were reported when the device would not open.
  }
}

int remember(const char* function, int code, const char* reason) {
  if (latest_refusal.pid == 0) on_exit(tell_latest_refusal, nullptr);
  latest_refusal.pid = getpid();
  std::snprintf(latest_refusal.text.data(), latest_refusal.text.size(), "%s: %s", function, reason);
  errno = code;
  return code;
}

}  // namespace

int record_refusal(const char* function) noexcept {
  try {
    throw;
  } catch (const base::Error& error) {
    return remember(function, error.code(), error.what());
  } catch (const std::system_error& error) {
    return remember(function, error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    return remember(function, ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    return remember(function, EIO, error.what());
  }
}

void record_failure(const char* function, const std::string& reason) noexcept {
  remember(function, errno, reason.c_str());
}

int unsupported(const char* function, const char* reason) noexcept {
  const std::lock_guard guard(runtime::adapter_lock);
  return remember(function, EOPNOTSUPP, reason);
}

void require_known_bits(std::string_view field, uint64_t bits, uint64_t known, int code) {
  if ((bits & ~known) != 0) {
    base::refuse(code, "{} has the bits {:#x}, which urnic does not support", field, bits & ~known);
  }
}

}  // namespace urnic::verbs
