#include "base/error.hpp"

#include <system_error>

namespace urnic::base {

void throw_error(int code, fmt::string_view pattern, fmt::format_args arguments) {
  throw Error(code, format_packed(pattern, arguments));
}

void throw_errno(std::string_view action) {
  const int code = errno;
  refuse(code, "cannot {}: {}", action, std::generic_category().message(code));
}

void require_at_most(std::string_view field, uint64_t value, uint64_t limit) {
  if (value > limit) refuse(EINVAL, "{} is {}, but the limit is {}", field, value, limit);
}

}  // namespace urnic::base
