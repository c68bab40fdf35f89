#include "adapter/abi/sysfs/paths.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <string_view>

#include "adapter/abi/sysfs/redirect.hpp"

namespace urnic::sysfs {
namespace {

static_assert(working_directory == AT_FDCWD);

constexpr size_t max_prefix_bytes = 32;

bool is_ours(std::string_view path) {
  const auto lies_under = [path](std::string_view folder) {
    return path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
  };
  return lies_under("/sys/class/infiniband") || path.starts_with("/sys/class/infiniband_") ||
         lies_under("/dev/infiniband") || lies_under("/sys/devices/pci7572:00") ||
         lies_under("/sys/class/pci_bus/7572:00") ||
         path.starts_with("/sys/bus/pci/devices/7572:00:");
}

// Returns the length of the path that a descriptor has, or 0.
size_t read_path(int descriptor, PathBuffer& path) {
  std::array<char, max_prefix_bytes> link{"/proc/self/cwd"};
  if (descriptor != AT_FDCWD)
    std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  const long size = syscall(SYS_readlinkat, AT_FDCWD, link.data(), path.data(), path.size() - 1);
  const auto length = static_cast<size_t>(std::max(size, 0L));
  path[length] = '\0';
  return length;
}

// Appends `path` to the `length` bytes of a folder's, without empty steps and dots. It resolves
// ".." only on the way to our files, since among those it may follow a link. Returns the new
// length, or 0.
size_t append_steps(std::string_view path, PathBuffer& whole, size_t length) {
  const bool names_folder = path.ends_with('/') || path.ends_with("/.");
  while (!path.empty()) {
    const std::string_view step(path.data(), std::min(path.find('/'), path.size()));
    path.remove_prefix(std::min(step.size() + 1, path.size()));
    if (step.empty() || step == ".") continue;
    if (const std::string_view so_far(whole.data(), length); step == ".." && !is_ours(so_far)) {
      length = length == 0 ? 0 : so_far.rfind('/');
      continue;
    }
    if (length + step.size() + 3 + max_prefix_bytes > whole.size()) return 0;
    whole[length++] = '/';
    std::memcpy(&whole[length], step.data(), step.size());
    length += step.size();
  }
  if (names_folder) whole[length++] = '/';
  whole[length] = '\0';
  return length;
}

}  // namespace

Redirection::Redirection(int at, const char* path) {
  const int earlier_errno = errno;
  size_t length = path[0] == '/' ? 0 : read_path(at, path_);
  if (path[0] == '/' || (length != 0 && path_[0] == '/')) {
    length = append_steps(path, path_, length == 1 ? 0 : length);
    if (is_ours({path_.data(), length})) root_ = urnic_locate_device_files(path_.data());
  }
  errno = earlier_errno;
  if (root_ < 0) return;
  std::array<char, max_prefix_bytes> prefix{};
  prefix_bytes_ = std::snprintf(prefix.data(), prefix.size(), "/proc/self/fd/%d", root_);
  std::memmove(&path_[prefix_bytes_], path_.data(), length + 1);
  std::memcpy(path_.data(), prefix.data(), prefix_bytes_);
}

Redirection::~Redirection() {
  const int earlier_errno = errno;
  if (root_ >= 0) syscall(SYS_close, root_);
  errno = earlier_errno;
}

// The directory's own path may mean nothing in this container, so the kernel does the resolving.
bool Redirection::resolve(PathBuffer& resolved) const {
  const auto file = static_cast<int>(syscall(SYS_openat, AT_FDCWD, path(), O_PATH | O_CLOEXEC));
  if (file < 0) return false;
  PathBuffer root;
  const size_t root_length = read_path(root_, root);
  const size_t length = read_path(file, resolved);
  syscall(SYS_close, file);
  if (length > root_length && std::memcmp(resolved.data(), root.data(), root_length) == 0)
    std::memmove(resolved.data(), &resolved[root_length], length - root_length + 1);
  return length != 0;
}

bool is_class_folder(const char* path) {
  return path != nullptr &&
         (std::strcmp(path, "/sys/class") == 0 || std::strcmp(path, "/sys/class/") == 0);
}

}  // namespace urnic::sysfs
