// Which paths are the devices', and where their files really are.
#pragma once

#include <linux/limits.h>

#include <array>
#include <cstring>

namespace urnic::sysfs {

using PathBuffer = std::array<char, PATH_MAX>;

// AT_FDCWD, whose header declares functions that this library defines.
inline constexpr int working_directory = -100;

// A quick test, which every path of the devices passes however it is spelt.
inline bool may_be_ours(const char* path) {
  return path != nullptr &&
         (std::strstr(path, "infiniband") != nullptr || std::strstr(path, "7572:00") != nullptr);
}

// Holds the daemon's directory open, if `path` leads into it from the folder `at`.
class Redirection {
 public:
  Redirection(int at, const char* path);
  Redirection(const Redirection&) = delete;
  ~Redirection();

  explicit operator bool() const { return root_ >= 0; }
  // The path to use instead. It starts with `prefix_bytes()` that the program must not see.
  const char* path() const { return path_.data(); }
  size_t prefix_bytes() const { return prefix_bytes_; }
  // Writes the path with no links in it, as the program is to see it. Fails as realpath does.
  bool resolve(PathBuffer& resolved) const;

 private:
  int root_ = -1;
  size_t prefix_bytes_ = 0;
  PathBuffer path_;
};

// Whether `path` is /sys/class, in which the devices' classes are to be listed.
bool is_class_folder(const char* path);

// Out of line, so that other paths do not pay for the buffer on a small stack.
template <typename Call>
[[gnu::noinline]] auto call_redirected(int at, const char* path, Call call) {
  const Redirection redirection(at, path);
  return call(redirection ? redirection.path() : path);
}

template <typename Call>
auto redirect(int at, const char* path, Call call) {
  return may_be_ours(path) ? call_redirected(at, path, call) : call(path);
}

}  // namespace urnic::sysfs
