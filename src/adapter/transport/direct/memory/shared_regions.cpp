#include "adapter/transport/direct/memory/shared_regions.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/error.hpp"

namespace urnic::direct {
namespace {

using base::Area;
using base::Range;

constexpr uint32_t remote_access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                   IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

// Each file costs one of the program's descriptors.
constexpr size_t max_files = 64;

// A swap splits mappings, and the program is to keep half of the usual vm.max_map_count.
constexpr size_t max_mappings = 32768;
constexpr uint32_t swaps_between_counts = 1024;

// An inaccessible mapping up to this size is taken for the guard below a thread's stack.
constexpr uint64_t max_guard_bytes = 1 << 20;

// The page file, for as long as any of its pages may be mapped.
std::atomic<const PageFile*> pages_in_use = nullptr;

Range whole_pages_in(Range bytes) {
  return {round_up(bytes.begin, base::page_bytes()), bytes.end - bytes.end % base::page_bytes()};
}

bool is_stack(const Area& area, const Area* below) {
  return area.range.contains(address_of(__builtin_frame_address(0))) ||
         (below != nullptr && below->range.end == area.range.begin && below->protection == 0 &&
          below->range.size() <= max_guard_bytes);
}

bool is_plain_memory(const Area& area) {
  return !area.shared && area.file == base::FileId{} &&
         area.protection == (PROT_READ | PROT_WRITE) &&
         (area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:"));
}

// The longest run of `pages` that lies in `file` or can be swapped.
Range longest_run(Range pages, const std::vector<Area>& areas, const PageFile& file) {
  const std::optional<std::vector<Area>> lower =
      base::areas_in({areas.front().range.begin - 1, areas.front().range.begin});
  if (!lower) return {};
  const Area* below = lower->empty() ? nullptr : &lower->front();
  Range longest;
  Range run;
  for (const Area& area : areas) {
    if (file.backs_in_place(area) || (is_plain_memory(area) && !is_stack(area, below))) {
      const Range part = area.range.within(pages);
      run = {run.end == part.begin ? run.begin : part.begin, part.end};
      if (run.size() > longest.size()) longest = run;
    }
    below = &area;
  }
  return longest;
}

// Opens with O_PATH, because closing any other descriptor would drop the program's file locks.
base::Descriptor path_to(const std::string& name, base::FileId wanted) {
  base::Descriptor path = base::open_file(name.c_str(), O_PATH);
  struct statfs system {};
  const bool fits = base::FileId::of(path.get()) == wanted && fstatfs(path.get(), &system) == 0 &&
                    system.f_type == TMPFS_MAGIC;
  return fits ? std::move(path) : base::Descriptor();
}

// Opens a mapping's file by its name, or through a descriptor that the program has kept.
base::Descriptor find_file(const Area& area) {
  const bool is_nameless = area.name.starts_with("/SYSV") || area.name.starts_with("/dev/zero");
  if (is_nameless || major(area.file.device) != 0) return {};
  if (!area.name.ends_with(" (deleted)")) return path_to(area.name, area.file);

  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc/self/fd"), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    if (entry->d_type == DT_LNK && base::FileId::of(std::atoi(entry->d_name)) == area.file) {
      return path_to(base::format("/proc/self/fd/{}", entry->d_name), area.file);
    }
  }
  return {};
}

}  // namespace

// A page may lie in regions of several devices, so they all share one account of the swaps.
struct SharedRegions::Swaps {
  // Never destroyed: the program's threads may use the adapter while it exits.
  static std::weak_ptr<Swaps>& current() {
    static auto* const swaps = new std::weak_ptr<Swaps>;
    return *swaps;
  }

  Swaps() = default;
  Swaps(const Swaps&) = delete;
  ~Swaps() {
    const PageFile* ours = file ? &*file : nullptr;
    pages_in_use.compare_exchange_strong(ours, nullptr);
  }

  std::array<SharedRegions*, base::max_devices> devices{};  // Null for one that has no region.
  std::optional<PageFile> file;
  Coverage swapped;
  bool swap_out_failed = false;  // Some pages could not be swapped back.
  // A region lies on swapped pages that the program has moved, so a swap may touch any region.
  bool has_moved_pages = false;
  uint32_t swaps_since_count = 0;
  bool has_too_many_mappings = false;
};

// Keeps local peers from copying, since a write to a page during its swap would be lost.
class SharedRegions::CopyBarrier {
 public:
  CopyBarrier(const Swaps& swaps, Range pages) : swaps_(swaps) {
    for (SharedRegions* device : swaps.devices) {
      if (device == nullptr) continue;
      device->shared_state_.is_swapping = true;
      device->channels_.wait_for_copies_now(swaps.has_moved_pages ? base::all_addresses : pages);
    }
  }
  CopyBarrier(const CopyBarrier&) = delete;
  ~CopyBarrier() {
    for (SharedRegions* device : swaps_.devices) {
      if (device != nullptr) device->shared_state_.is_swapping = false;
    }
  }

 private:
  const Swaps& swaps_;
};

SharedRegions::SharedRegions(const base::Settings& settings, fabric::SharedState& shared_state,
                             ChannelSet& channels)
    : enabled_(!settings.forces_wire()),
      swaps_pages_(settings.map_memory),
      shared_state_(shared_state),
      channels_(channels),
      swaps_(Swaps::current().lock()) {
  if (!swaps_) Swaps::current() = swaps_ = std::make_shared<Swaps>();
  shared_state.checks_atomics =
      !settings.without.empty() || settings.devices.model() != base::Model::urnic;
}

void SharedRegions::add(Key region) noexcept {
  if (regions_++ == 0) swaps_->devices[shared_state_.device] = this;
  const uint32_t row = core::row_index(region);
  const core::Grant& grant = shared_state_.keys[row].grant;
  // An ODP region follows the program's mappings as they change, so it has no fixed backing.
  if (!enabled_ || !grant.is_plain() || grant.length == 0 || (grant.access & remote_access) == 0 ||
      (grant.access & IBV_ACCESS_ON_DEMAND) != 0) {
    return;
  }
  const int errno_before = errno;
  try {
    share(row, {grant.host, grant.host + grant.length});
  } catch (const std::exception&) {
    unshare(region);
  }
  errno = errno_before;
}

void SharedRegions::share(uint32_t row, Range bytes) {
  const Range pages = swaps_pages_ ? whole_pages_in(bytes) : Range{};
  // Most regions return here, which saves parsing /proc/self/maps on older kernels.
  if (pages.empty() && base::PageMap().is_private(bytes.begin)) return;
  const std::optional<std::vector<Area>> areas = base::areas_in(bytes);
  if (!areas || areas->empty()) return;
  swaps_->has_moved_pages |=
      swaps_->file && std::ranges::any_of(*areas, [&](const Area& area) {
        return swaps_->file->backs(area) && !swaps_->file->backs_in_place(area);
      });
  const Area& first = areas->front();
  if (first.shared && !(swaps_->file && swaps_->file->backs(first))) {
    share_file(row, bytes, first);
  } else if (!pages.empty()) {
    share_by_swapping(row, pages, *areas);
  }
}

void SharedRegions::share_file(uint32_t row, Range bytes, const Area& area) {
  auto file = std::ranges::find(files_, area.file, &File::id);
  std::list<File> fresh;
  if (file == files_.end()) {
    if (files_.size() == max_files) return;
    file = fresh.insert(fresh.end(), {area.file, find_file(area)});
    if (!file->path) return;
  }
  shared_regions_[row] = {{}, &*file};
  files_.splice(files_.end(), fresh);
  ++file->users;
  bytes = bytes.within(area.range);
  shared_state_.backings[row].publish({bytes, area.offset_of(bytes.begin), file->id,
                                       file->path.get(), (area.protection & PROT_WRITE) != 0});
}

void SharedRegions::share_by_swapping(uint32_t row, Range pages, const std::vector<Area>& areas) {
  if (!has_room_for_mappings()) return;
  if (!swaps_->file) swaps_->file.emplace();
  pages = longest_run(pages, areas, *swaps_->file);
  if (pages.empty()) return;

  // The program may have unmapped or moved swapped pages, and mapped new memory at their addresses.
  const bool is_reused = swaps_->swap_out_failed || swaps_->swapped.touches(pages);
  Share& share = shared_regions_[row];
  swaps_->swapped.add(pages);
  share.pages = pages;
  pages_in_use = &*swaps_->file;

  const base::PageMap page_map;
  if (!page_map) base::throw_errno("read the page map");
  const CopyBarrier barrier(*swaps_, pages);
  for (const Area& area : areas) {
    const Range part = area.range.within(pages);
    if (part.empty() || area.shared) continue;
    if ((is_reused && !swaps_->file->swap_out(part)) || !swaps_->file->swap_in(part, page_map)) {
      base::throw_errno("swap pages");
    }
  }
  shared_state_.backings[row].publish(
      {pages, pages.begin, swaps_->file->id(), swaps_->file->descriptor().get(), true});
}

bool SharedRegions::has_room_for_mappings() const {
  if (++swaps_->swaps_since_count == swaps_between_counts) {
    swaps_->swaps_since_count = 0;
    const std::optional<std::vector<Area>> areas = base::areas_in(base::all_addresses);
    swaps_->has_too_many_mappings = !areas || areas->size() > max_mappings;
  }
  return !swaps_->has_too_many_mappings;
}

void SharedRegions::remove(Key region) noexcept {
  unshare(region);
  if (--regions_ == 0) swaps_->devices[shared_state_.device] = nullptr;
}

void SharedRegions::unshare(Key region) noexcept {
  const auto entry = shared_regions_.extract(core::row_index(region));
  if (entry.empty()) return;
  shared_state_.backings[entry.key()].withdraw();
  const auto [pages, file] = entry.mapped();
  if (pages.empty()) {
    channels_.wait_for_copies({.key = region});
  } else {
    const CopyBarrier barrier(*swaps_, pages);
    release(pages);
  }
  if (file == nullptr || --file->users != 0) return;
  files_.remove_if([](const File& held) { return held.users == 0; });
  // A local peer's mapping would keep the file's memory allocated.
  shared_state_.files_closed.fetch_add(1, std::memory_order_release);
  channels_.wake_requesters();
}

void SharedRegions::release(Range pages) const noexcept {
  swaps_->swapped.remove(pages, [this](Range uncovered) {
    try {
      swaps_->swap_out_failed |= !swaps_->file->swap_out(uncovered);
    } catch (const std::bad_alloc&) {
      swaps_->swap_out_failed = true;
    }
  });
  if (swaps_->swapped.empty() && !swaps_->swap_out_failed) pages_in_use = nullptr;
}

void SharedRegions::before_fork() {
  if (const PageFile* file = pages_in_use) file->copy_for_child();
}

void SharedRegions::after_fork_in_parent() { PageFile::drop_copies_in_parent(); }

void SharedRegions::after_fork_in_child() {
  PageFile::adopt_copies_in_child();
  pages_in_use = nullptr;
}

void SharedRegions::abandon() {
  swaps_->file.reset();
  files_.clear();
}

void SharedRegions::forget_swaps() { Swaps::current().reset(); }

}  // namespace urnic::direct
