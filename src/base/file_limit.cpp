#include "base/file_limit.hpp"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

namespace urnic::base {
namespace {

sigset_t file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  return signals;
}

}  // namespace

uint64_t file_size_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

FileLimitGuard::FileLimitGuard() {
  if (limit_ == RLIM_INFINITY) return;
  const sigset_t signals = file_size_signal();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  has_blocked_ = sigismember(&before, SIGXFSZ) == 0;
}

FileLimitGuard::~FileLimitGuard() {
  if (!has_blocked_) return;
  const int errno_of_write = errno;
  const sigset_t signals = file_size_signal();
  const timespec at_once{};
  syscall(SYS_rt_sigtimedwait, &signals, nullptr, &at_once, _NSIG / 8);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  errno = errno_of_write;
}

}  // namespace urnic::base
