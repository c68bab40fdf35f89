#include "base/descriptor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/error.hpp"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __sanitizer_syscall_pre_impl_close(long);

namespace urnic::base {

void Descriptor::close() {
  const int number = release();
  if (number < 0) return;
  // Otherwise ThreadSanitizer takes the next descriptor with this number for a race with this one.
  if (__sanitizer_syscall_pre_impl_close != nullptr) __sanitizer_syscall_pre_impl_close(number);
  syscall(SYS_close, number);
}

int raw_socket(int domain, int type) {
  return static_cast<int>(syscall(SYS_socket, domain, type, 0));
}

bool write_all(int descriptor, ConstBytes bytes) {
  while (!bytes.empty()) {
    const long written = syscall(SYS_write, descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes = bytes.subspan(static_cast<size_t>(written));
  }
  return true;
}

Semaphore::Semaphore(Blocking blocking)
    : descriptor_(checked(
          eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE | (blocking == Blocking::yes ? 0 : EFD_NONBLOCK)),
          "create an event descriptor")) {}

void Semaphore::post() const { write_all(descriptor(), bytes_of(uint64_t{1})); }

bool Semaphore::try_take() const {
  uint64_t count = 0;
  iovec into{&count, sizeof count};
  if (syscall(SYS_preadv2, descriptor(), &into, 1, -1L, -1L, RWF_NOWAIT) > 0) return true;
  if (errno == EAGAIN) return false;

  // Before Linux 5.8 an eventfd does not know RWF_NOWAIT.
  pollfd readable{descriptor(), POLLIN, 0};
  timespec at_once{};
  return syscall(SYS_ppoll, &readable, 1, &at_once, nullptr, 0) > 0 &&
         syscall(SYS_read, descriptor(), &count, sizeof count) > 0;
}

}  // namespace urnic::base
