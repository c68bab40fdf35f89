#include "adapter/transport/direct/memory/page_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/mapping.hpp"

namespace urnic::direct {
namespace {

using base::Area;
using base::Range;

constexpr int read_write = PROT_READ | PROT_WRITE;
constexpr size_t file_bytes = size_t{1} << 57;

// A swap goes in steps of this size, which bounds the memory that exists twice.
constexpr uint64_t step_bytes = 64 << 20;

// SEEK_HOLE would walk the pages of all neighbouring regions, so data is read in pieces of this
// size, with any holes in them.
constexpr uint64_t read_bytes = 64 << 10;

Range step_at(uint64_t begin, Range whole) { return whole.within({begin, begin + step_bytes}); }

std::byte* map_private(size_t size) {
  return base::raw_mmap(nullptr, size, read_write, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Replaces the pages in one mremap, so that a thread that reads them never sees a gap.
bool move_over(std::byte* copy, Range place, int protection) {
  const size_t size = place.size();
  if (syscall(SYS_mprotect, copy, size, protection) == 0 &&
      syscall(SYS_mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, place.begin) != -1) {
    return true;
  }
  base::raw_munmap(copy, size);
  return false;
}

// Reads or writes all of `offsets`.
bool transfer(long call, const base::Descriptor& file, Range offsets, std::byte* memory) {
  while (!offsets.empty()) {
    const long moved = syscall(call, file.get(), memory, offsets.size(), offsets.begin);
    if (moved <= 0) return false;
    memory += moved;
    offsets.begin += static_cast<uint64_t>(moved);
  }
  return true;
}

Range offsets_of(const Area& area) { return {area.offset, area.offset_of(area.range.end)}; }

struct ChildCopy {
  Range place;
  int file;
  uint64_t offset;
  int protection;
  std::byte* pages;  // Null if there was no memory for them.
};

// Not on the heap, which may be among the pages that the child still shares.
std::span<ChildCopy> child_copies;

void forget_child_copies() {
  const std::span<ChildCopy> copies = std::exchange(child_copies, {});
  if (!copies.empty()) base::raw_munmap(copies.data(), copies.size_bytes());
}

}  // namespace

PageFile::PageFile()
    : file_(base::create_shared_memory("urnic-pages", file_bytes)),
      id_(base::FileId::of(file_.get())) {}

// System V memory has the same device, and shows its id as an inode.
bool PageFile::backs(const Area& area) const {
  return area.shared && area.file == id_ && !area.name.starts_with("/SYSV");
}

bool PageFile::clear(Range offsets) const {
  return syscall(SYS_fallocate, file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                 offsets.begin, offsets.size()) == 0;
}

bool PageFile::swap_in(Range pages, const base::PageMap& page_map) const {
  if (!clear(pages)) return false;
  for (Range step = step_at(pages.begin, pages); !step.empty(); step = step_at(step.end, pages)) {
    // Nothing may write to the heap from here until the pages are mapped.
    for (Range used = page_map.first_used(step); !used.empty();
         used = page_map.first_used({used.end, step.end})) {
      if (!transfer(SYS_pwrite64, file_, used, pointer_at(used.begin))) return false;
    }
    if (base::raw_mmap(pointer_at(step.begin), step.size(), read_write, MAP_SHARED | MAP_FIXED,
                       file_.get(), step.begin) == nullptr) {
      return false;
    }
  }
  // If realloc grew the mapping, it would reach into another region's pages of the file. This
  // harmless advice splits the mapping in two, which mremap refuses to grow, and realloc then
  // copies.
  syscall(SYS_madvise, pages.begin, base::page_bytes(), MADV_RANDOM);
  return true;
}

std::byte* PageFile::copy_of(Range offsets) const {
  std::byte* copy = map_private(offsets.size());
  for (uint64_t next = offsets.begin; copy != nullptr && next < offsets.end;) {
    const off_t data = lseek(file_.get(), static_cast<off_t>(next), SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    if (data >= 0 && static_cast<uint64_t>(data) >= offsets.end) break;
    const auto begin = static_cast<uint64_t>(data);
    const Range used = offsets.within({begin, begin + read_bytes});
    if (data < 0 || !transfer(SYS_pread64, file_, used, copy + (used.begin - offsets.begin))) {
      base::raw_munmap(std::exchange(copy, nullptr), offsets.size());
    }
    next = used.end;
  }
  return copy;
}

bool PageFile::make_private(const Area& area, Range offsets) const {
  offsets = offsets.within(offsets_of(area));
  for (Range step = step_at(offsets.begin, offsets); !step.empty();
       step = step_at(step.end, offsets)) {
    const uint64_t address = area.range.begin + (step.begin - area.offset);
    std::byte* copy = copy_of(step);
    if (copy == nullptr || !move_over(copy, {address, address + step.size()}, area.protection)) {
      return false;
    }
    clear(step);
  }
  return true;
}

bool PageFile::swap_out(Range pages) const {
  std::optional<std::vector<Area>> areas = base::areas_in(pages);
  if (!areas) return false;
  uint64_t bytes_in_place = 0;
  for (const Area& area : *areas) {
    if (backs_in_place(area)) bytes_in_place += area.range.within(pages).size();
  }
  if (bytes_in_place != pages.size()) areas = base::areas_in(base::all_addresses);
  const auto is_done = [&](const Area& area) { return !backs(area) || make_private(area, pages); };
  return areas && std::ranges::all_of(*areas, is_done) && clear(pages);
}

void PageFile::copy_for_child() const noexcept {
  try {
    std::vector<Area> areas = base::areas_in(base::all_addresses).value_or(std::vector<Area>{});
    std::erase_if(areas, [this](const Area& area) { return !backs(area); });
    std::byte* list = map_private(areas.size() * sizeof(ChildCopy));
    if (list == nullptr) return;
    child_copies = {reinterpret_cast<ChildCopy*>(list), areas.size()};
    std::ranges::transform(areas, child_copies.begin(), [this](const Area& area) {
      return ChildCopy{area.range, file_.get(), area.offset, area.protection, nullptr};
    });
  } catch (const std::bad_alloc&) {
    return;
  }
  // The pages are copied last, because the code above writes to the heap.
  for (ChildCopy& copy : child_copies) {
    copy.pages = copy_of({copy.offset, copy.offset + copy.place.size()});
  }
}

void PageFile::drop_copies_in_parent() noexcept {
  for (const ChildCopy& copy : child_copies) {
    if (copy.pages != nullptr) base::raw_munmap(copy.pages, copy.place.size());
  }
  forget_child_copies();
}

void PageFile::adopt_copies_in_child() noexcept {
  for (const ChildCopy& copy : child_copies) {
    // With MADV_DONTFORK, the child is to have nothing there.
    const bool is_inherited =
        syscall(SYS_msync, copy.place.begin, copy.place.size(), MS_ASYNC) == 0;
    if (!is_inherited) {
      if (copy.pages != nullptr) base::raw_munmap(copy.pages, copy.place.size());
    } else if (copy.pages == nullptr || !move_over(copy.pages, copy.place, copy.protection)) {
      // Without a copy, a private mapping still keeps the child's writes from the parent.
      base::raw_mmap(pointer_at(copy.place.begin), copy.place.size(), copy.protection,
                     MAP_PRIVATE | MAP_FIXED, copy.file, copy.offset);
    }
  }
  forget_child_copies();
}

}  // namespace urnic::direct
