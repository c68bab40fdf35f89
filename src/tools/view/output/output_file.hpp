// Where a view is written. A file appears whole or not at all.
#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace urnic::view {

class Output {
 public:
  // "-" is the standard output.
  explicit Output(const std::string& path);
  Output(const Output&) = delete;
  ~Output();

  Output& operator<<(std::string_view text);
  void finish();

 private:
  void flush();

  std::string path_;
  std::string unfinished_path_;
  base::Descriptor descriptor_;
  std::string buffer_;
};

// Operations as users number them, from 1. Both ends count.
struct Range {
  size_t first = 1;
  size_t last = SIZE_MAX;
};

}  // namespace urnic::view
