#include "adapter/abi/verbs/call.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "adapter/diagnostics/log.hpp"

namespace urnic::verbs {
namespace {

int record_failure(const char* function, int code, const char* reason) {
  // On the stack, since the lack of memory may be the reason.
  std::array<char, 720> text{};
  const char* name = strerrorname_np(code);
  std::snprintf(text.data(), text.size(), "%s failed with %s: %s", function,
                name != nullptr ? name : "an error", reason);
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
  const std::lock_guard guard(runtime::adapter_lock);
  return record_failure(function, EOPNOTSUPP, reason);
}

void require_known_bits(std::string_view field, uint64_t bits, uint64_t known, int code) {
  if ((bits & ~known) != 0) {
    base::refuse(code, "{} has the bits {:#x}, which urnic does not support", field, bits & ~known);
  }
}

}  // namespace urnic::verbs
