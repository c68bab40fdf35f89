// This process's mappings and page states, read from /proc/self.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace urnic::base {

// The addresses from `begin` up to `end`.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  bool empty() const { return begin >= end; }
  uint64_t size() const { return empty() ? 0 : end - begin; }
  bool contains(uint64_t address) const { return address >= begin && address < end; }
  bool overlaps(const Range& other) const { return !within(other).empty(); }
  Range within(const Range& other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

inline constexpr Range all_addresses{0, UINT64_MAX};

struct FileId {
  dev_t device = 0;
  ino_t inode = 0;

  // All zeroes if there is no such file.
  static FileId of(int descriptor);
  bool operator==(const FileId&) const = default;
};

// One mapping: a VMA.
struct Area {
  Range range;
  int protection = 0;
  bool shared = false;
  FileId file;
  uint64_t offset = 0;
  std::string name;

  uint64_t offset_of(uint64_t address) const { return offset + (address - range.begin); }
  bool operator==(const Area&) const = default;
};

// The whole areas that overlap `range`, in order, or nothing if /proc cannot be read.
std::optional<std::vector<Area>> areas_in(Range range);
// The same from the text of /proc/self/maps, which is all that Linux has before 6.11.
std::optional<std::vector<Area>> listed_areas_in(Range range);

// The state of single pages.
class PageMap {
 public:
  PageMap();

  explicit operator bool() const { return static_cast<bool>(file_); }
  // Whether the page is known to be this process's alone.
  bool is_private(uint64_t address) const;
  // The first run of pages in `pages` that may hold anything but zeroes, or an empty range.
  Range first_used(Range pages) const;

 private:
  Descriptor file_;
};

// Returns no descriptor if that fails. It is closed on exec.
Descriptor open_file(const char* path, int flags);

}  // namespace urnic::base
