#include "adapter/transport/direct/peer_events.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string_view>

namespace urnic::direct {
namespace {

base::Descriptor copy_of(pid_t owner, int descriptor) {
  const base::Descriptor process(static_cast<int>(syscall(__NR_pidfd_open, owner, 0)));
  return base::Descriptor(
      static_cast<int>(syscall(__NR_pidfd_getfd, process.get(), descriptor, 0)));
}

// The peer's program may have closed the descriptor, and opened a file with the same number.
bool is_eventfd(const base::Descriptor& descriptor) {
  std::array<char, 32> path{};
  std::array<char, 32> target{};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", descriptor.get());
  return readlink(path.data(), target.data(), target.size() - 1) > 0 &&
         std::string_view(target.data()) == "anon_inode:[eventfd]";
}

}  // namespace

bool PeerEvents::select(uint32_t channel, int owners_descriptor) {
  if (is_forbidden_) return false;
  auto* found = std::ranges::find(events_, channel, &Event::channel);
  if (found == events_.end()) {
    const int errno_before = errno;
    base::Descriptor copy = copy_of(owner_, owners_descriptor);
    is_forbidden_ = !copy || !is_eventfd(copy);
    errno = errno_before;
    if (is_forbidden_) return false;
    *--found = {channel, std::move(copy)};
  }
  std::rotate(events_.begin(), found, found + 1);
  return true;
}

void PeerEvents::post() const {
  base::write_all(events_.front().descriptor.get(), bytes_of(uint64_t{1}));
}

}  // namespace urnic::direct
