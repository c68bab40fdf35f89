// Reads a file from its start to its end, through gzip if need be, and shows how far it has come.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

struct gzFile_s;

namespace urnic::view {

// Speaks only once there has been enough work to be worth it.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  ~Progress();

  // Counts one item, and returns whether it is time to show().
  bool count() { return ++items_ % items_between_reports == 0; }
  void show(std::string_view stage, uint64_t done = 0, uint64_t total = 0);

 private:
  static constexpr uint64_t items_between_reports = 50'000;

  uint64_t items_ = 0;
  std::string shown_;
};

class Input {
 public:
  // "-" is the standard input.
  explicit Input(const std::string& path);

  const std::string& path() const { return path_; }
  uint64_t file_bytes() const { return file_bytes_; }
  uint64_t file_bytes_read() const;
  // Whether gzip's own stream ended early, or was damaged.
  bool is_damaged() const { return damaged_; }

  // These return less only at the end. The bytes last until the next call.
  ConstBytes peek(size_t count);
  ConstBytes take(size_t count);

  // The same bytes in a file that can be read at any offset. Nothing may have been taken.
  base::Descriptor seekable();

 private:
  std::string path_;
  base::Descriptor descriptor_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> stream_;
  uint64_t file_bytes_ = 0;  // 0 for a pipe.
  std::vector<std::byte> buffer_;
  size_t start_ = 0;
  size_t end_ = 0;
  bool damaged_ = false;
};

}  // namespace urnic::view
