#include "adapter/abi/verbs/call.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "adapter/diagnostics/log.hpp"
#include "base/descriptor.hpp"
#include "base/settings.hpp"

namespace urnic::verbs {
namespace {

int record_failure(const char* function, int code, const char* reason) {
  // On the stack, since the lack of memory may be the reason.
  std::array<char, 720> text{};
  std::snprintf(text.data(), text.size(), "%s failed with %s: %s", function,
                base::name_of_error(code), reason);
  // ENODATA only says that a GID is not set, which is no error to report.
  if (code != ENODATA) log::defer(function, text.data());
  errno = code;
  return code;
}

}  // namespace

int record_refusal(const char* function) noexcept {
  try {
    throw;
  } catch (const base::Error& error) {
    return record_failure(function, error.code(), error.what());
  } catch (const std::system_error& error) {
    return record_failure(function, error.code().value(), error.what());
  } catch (const std::bad_alloc&) {
    return record_failure(function, ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    return record_failure(function, EIO, error.what());
  }
}

int unsupported(const char* function, const char* reason) noexcept {
  const runtime::AdapterGuard guard;
  return guard ? record_failure(function, EOPNOTSUPP, reason) : errno = EOPNOTSUPP;
}

int answer_without_lock(const char* function) noexcept {
  for (const char* word : {"_destroy_", "_dereg_", "_dealloc_", "_free_", "_close_", "_ack_",
                           "_detach_", "_leave_", "_disconnect"}) {
    if (std::strstr(function, word) != nullptr) return 0;
  }
  static std::atomic<bool> was_told = false;
  if (!base::Settings::is_quiet() && !was_told.exchange(true)) {
    // On the stack, since the handler may have interrupted malloc.
    std::array<char, 160> line{};
    const int size = std::snprintf(
        line.data(), line.size(),
        "urnic: %s failed with EDEADLK: a signal handler has interrupted another verb\n", function);
    base::write_all(STDERR_FILENO, bytes_of(line).first(static_cast<size_t>(size)));
  }
  return errno = EDEADLK;
}

void require_known_bits(std::string_view field, uint64_t bits, uint64_t known, int code) {
  if ((bits & ~known) != 0) {
    base::refuse(code, "{} has the bits {:#x}, which urnic does not support", field, bits & ~known);
  }
}

}  // namespace urnic::verbs
