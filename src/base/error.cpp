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

const char* name_of_error(int code) {
#define URNIC_NAME(name) \
  case name: return #name;
  // clang-format off
  switch (code) {
    URNIC_NAME(EPERM) URNIC_NAME(ENOENT) URNIC_NAME(ESRCH) URNIC_NAME(EINTR) URNIC_NAME(EIO)
    URNIC_NAME(ENXIO) URNIC_NAME(E2BIG) URNIC_NAME(EBADF) URNIC_NAME(EAGAIN) URNIC_NAME(ENOMEM)
    URNIC_NAME(EACCES) URNIC_NAME(EFAULT) URNIC_NAME(EBUSY) URNIC_NAME(EEXIST) URNIC_NAME(ENODEV)
    URNIC_NAME(ENOTDIR) URNIC_NAME(EISDIR) URNIC_NAME(EINVAL) URNIC_NAME(ENFILE) URNIC_NAME(EMFILE)
    URNIC_NAME(EFBIG) URNIC_NAME(ENOSPC) URNIC_NAME(EROFS) URNIC_NAME(EPIPE) URNIC_NAME(ERANGE)
    URNIC_NAME(EDEADLK) URNIC_NAME(ENAMETOOLONG) URNIC_NAME(ENOSYS) URNIC_NAME(ENODATA)
    URNIC_NAME(EPROTO) URNIC_NAME(EOVERFLOW) URNIC_NAME(EMSGSIZE) URNIC_NAME(EPROTONOSUPPORT)
    URNIC_NAME(EOPNOTSUPP) URNIC_NAME(EAFNOSUPPORT) URNIC_NAME(EADDRINUSE) URNIC_NAME(EADDRNOTAVAIL)
    URNIC_NAME(ENETDOWN) URNIC_NAME(ENETUNREACH) URNIC_NAME(ECONNABORTED) URNIC_NAME(ECONNRESET)
    URNIC_NAME(ENOBUFS) URNIC_NAME(EISCONN) URNIC_NAME(ENOTCONN) URNIC_NAME(ETIMEDOUT)
    URNIC_NAME(ECONNREFUSED) URNIC_NAME(EHOSTUNREACH) URNIC_NAME(EALREADY) URNIC_NAME(EINPROGRESS)
    URNIC_NAME(ECANCELED)
    default: return "an error";
  }
  // clang-format on
#undef URNIC_NAME
}

void require_at_most(std::string_view field, uint64_t value, uint64_t limit) {
  if (value > limit) refuse(EINVAL, "{} is {}, but the limit is {}", field, value, limit);
}

}  // namespace urnic::base
