#include "zerocopy/base/common.hpp"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <system_error>

#include "urnic/zerocopy/memory.hpp"

namespace urnic::zerocopy {

std::string_view describe(Status status) {
  switch (status) {
    case Status::ok: return "ok";
    case Status::cancelled: return "the operation was cancelled";
    case Status::timed_out: return "the deadline passed";
    case Status::peer_failed: return "the peer failed or left";
    case Status::too_small: return "the destination is too small";
    case Status::refused: return "the receiver refused";
    case Status::no_handler: return "the receiver has no such handler, for arguments of this size";
    case Status::stale: return "the remote slice's region has ended, or its loan is used up";
    case Status::denied: return "the remote slice does not allow this operation";
    case Status::unregistered: return "the network is needed, but a region is never registered";
    case Status::no_memory: return "memory could not be provided or registered (see ulimit -l)";
    case Status::unreachable: return "the forced mode cannot reach the peer";
    case Status::overloaded: return "too many operations wait for the peer";
    case Status::invalid: return "an argument is invalid";
    case Status::closed: return "the node is closed";
  }
  return "unknown status";
}

namespace detail {

void check_range(size_t offset, size_t size, size_t whole) {
  if (lies_within(offset, size, whole)) return;
  throw Error(Status::invalid, "a slice of " + std::to_string(size) + " bytes at offset " +
                                   std::to_string(offset) + " does not fit in " +
                                   std::to_string(whole) + " bytes");
}

void check_view(const void* data, size_t size, size_t item, size_t alignment) {
  if (size % item == 0 && reinterpret_cast<uintptr_t>(data) % alignment == 0) return;
  throw Error(Status::invalid, "these " + std::to_string(size) + " bytes are not whole items of " +
                                   std::to_string(item) + " bytes, aligned to " +
                                   std::to_string(alignment));
}

size_t total_size(const Extents& extents) {
  size_t total = 0;
  for (const Extent& extent : extents) total += extent.size;
  return total;
}

std::string cannot(std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  return "cannot " + std::string(action) + ": " + cause;
}

uint64_t random_word() {
  uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) throw Error(Status::invalid, cannot("get entropy"));
  return word;
}

uint64_t unique_id() {
  static std::atomic<uint64_t> last = random_word() >> 1;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

// A new thread inherits its maker's signal mask.
std::thread start_library_thread(const char* name, std::function<void()> body) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> on_exit(&before, restore);
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

bool poll_until(std::span<pollfd> watched, Time until) {
  const auto left = until == never ? 0ns : std::max<Clock::duration>(until - Clock::now(), 0ns);
  const timespec timeout{left / 1s, (left % 1s).count()};
  return ppoll(watched.data(), watched.size(), until == never ? nullptr : &timeout, nullptr) > 0;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

EventFd::EventFd() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (number() < 0) throw Error(Status::no_memory, cannot("create an eventfd"));
}

void EventFd::set() const { eventfd_write(number(), 1); }

void EventFd::clear() const {
  eventfd_t count = 0;
  eventfd_read(number(), &count);
}

}  // namespace detail
}  // namespace urnic::zerocopy
