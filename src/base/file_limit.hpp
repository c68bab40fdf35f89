// Writing past `ulimit -f` raises SIGXFSZ, which would kill the program for a file of ours.
#pragma once

#include <csignal>
#include <cstdint>

namespace urnic::base {

// The size that no file may pass.
uint64_t file_size_limit();

// While one exists, such a write by this thread only fails with EFBIG.
class FileLimitGuard {
 public:
  FileLimitGuard();
  FileLimitGuard(const FileLimitGuard&) = delete;
  ~FileLimitGuard();

  uint64_t limit() const { return limit_; }

 private:
  uint64_t limit_ = file_size_limit();
  bool has_blocked_ = false;
};

}  // namespace urnic::base
