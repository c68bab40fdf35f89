// Reads a file sequentially, decompressing gzip, and reports the progress.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

struct gzFile_s;

namespace urnic::view {

// Prints progress on stderr, but only for long inputs.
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

class InputFile {
 public:
  // "-" is the standard input.
  explicit InputFile(const std::string& path);

  const std::string& path() const { return path_; }
  uint64_t file_bytes() const { return file_bytes_; }
  uint64_t file_bytes_read() const;
  // Whether gzip's own stream ended early, or was damaged.
  bool is_damaged() const { return damaged_; }

  // These return fewer bytes only at the end. The bytes are valid until the next call.
  ConstBytes peek(size_t count);
  ConstBytes take(size_t count);

  // Returns the contents as a seekable file. Call it before any take().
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
