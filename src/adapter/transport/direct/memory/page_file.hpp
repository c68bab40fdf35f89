// The file whose pages replace a program's own under --map-memory. A page's offset is its address,
// so regions that overlap share their pages.
//
// Pages are mapped with raw system calls, because the mmap hooks of UCX and of the sanitizers would
// take a new mapping for new memory.
#pragma once

#include "base/memory_map.hpp"

namespace urnic::direct {

class PageFile {
 public:
  // Throws if the file cannot be created.
  PageFile();

  const base::Descriptor& descriptor() const { return file_; }
  base::FileId id() const { return id_; }

  bool backs(const base::Area& area) const;
  // The program may have moved an area with mremap.
  bool backs_in_place(const base::Area& area) const {
    return backs(area) && area.offset == area.range.begin;
  }

  // Swaps private pages for the file's. On a failure, some may have been swapped.
  bool swap_in(base::Range pages, const base::PageMap& page_map) const;
  // Swaps these pages of the file for private ones, wherever they are mapped, and frees them.
  bool swap_out(base::Range pages) const;

  // A forked child must have a copy of its own, as things were before the parent went on.
  void copy_for_child() const noexcept;
  static void drop_copies_in_parent() noexcept;
  static void adopt_copies_in_child() noexcept;

 private:
  // A private mapping with the contents of some of the file, or null.
  std::byte* copy_of(base::Range offsets) const;
  bool make_private(const base::Area& area, base::Range offsets) const;
  bool clear(base::Range offsets) const;

  base::Descriptor file_;
  base::FileId id_;
};

}  // namespace urnic::direct
