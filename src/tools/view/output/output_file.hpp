// The output file. It is renamed into place when complete, so it is never left half written.
#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace urnic::view {

class OutputFile {
 public:
  // "-" is the standard output.
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  ~OutputFile();

  OutputFile& operator<<(std::string_view text);
  void finish();

 private:
  void flush();

  std::string path_;
  std::string unfinished_path_;
  base::Descriptor descriptor_;
  std::string buffer_;
};

// An inclusive range of operations, numbered from 1.
struct Range {
  size_t first = 1;
  size_t last = SIZE_MAX;
};

}  // namespace urnic::view
