// How the control path fails: an errno value with its reason. The C ABIs catch it at their edge.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

#include "base/text.hpp"

namespace urnic::base {

class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& reason) : std::runtime_error(reason), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

[[noreturn]] void throw_error(int code, fmt::string_view pattern, fmt::format_args arguments);

// Throws the current errno as "cannot ACTION: ITS TEXT".
[[noreturn]] void throw_errno(std::string_view action);

template <typename... Args>
[[noreturn]] void refuse(int code, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw_error(code, pattern, fmt::make_format_args(arguments...));
}

// Passes a system call's result on, or throws if it is negative.
template <typename Result>
Result checked(Result result, std::string_view action) {
  if (result < 0) throw_errno(action);
  return result;
}

// Such as "EINVAL". glibc has this only from 2.32 on.
const char* name_of_error(int code);

// Throws EINVAL if the `value` of `field` is above `limit`.
void require_at_most(std::string_view field, uint64_t value, uint64_t limit);

}  // namespace urnic::base
