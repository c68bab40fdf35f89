#include "adapter/transport/direct/memory/peer_mappings.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "base/lock.hpp"

namespace urnic::direct {
namespace {

// The kernel lets only the same user open these paths.
base::Descriptor open_descriptor(const char* process, int descriptor, int flags) {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/proc/%s/fd/%d", process, descriptor);
  return base::open_file(path.data(), flags);
}

// Closing a descriptor drops all of this process's POSIX locks on its file. So the descriptors of
// up to 64 locked files stay open.
class LockedFiles {
 public:
  bool is_full() const { return count_ == kept_.size(); }

  int find(const base::FileId& file, bool writable) const {
    for (const int kept : std::span(kept_).first(count_)) {
      const bool suits = !writable || (fcntl(kept, F_GETFL) & O_ACCMODE) == O_RDWR;
      if (suits && base::FileId::of(kept) == file) return kept;
    }
    return -1;
  }

  void keep_if_locked(base::Descriptor& file) {
    flock lock{.l_type = F_WRLCK};
    if (fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return;
    kept_[count_++] = file.release();
  }

 private:
  std::array<int, 64> kept_{};
  size_t count_ = 0;
};

// Several shards may map at once.
base::Lock locked_files_lock;
LockedFiles locked_files;

}  // namespace

const PeerMappings::Mapping PeerMappings::none{};

const PeerMappings::Mapping& PeerMappings::look_up(const Extent& extent, int descriptor) {
  const auto known = std::span(mappings_).first(count_);
  const auto found = std::ranges::find(known, extent, &Mapping::extent);
  if (found != known.end()) return *(latest_ = &*found);
  if (count_ == mappings_.size()) return none;
  mappings_[count_] = {extent, map(extent, descriptor)};
  return *(latest_ = &mappings_[count_++]);
}

std::byte* PeerMappings::map(const Extent& extent, int descriptor) const {
  const std::lock_guard guard(locked_files_lock);
  base::Descriptor opened;
  int file = locked_files.find(extent.file, extent.writable);
  if (file < 0) {
    std::array<char, 16> owner{};
    std::snprintf(owner.data(), owner.size(), "%d", owner_);
    // The pid may have been reused, so the file is identified through O_PATH before it is opened.
    const base::Descriptor path = open_descriptor(owner.data(), descriptor, O_PATH);
    if (base::FileId::of(path.get()) != extent.file || locked_files.is_full()) return nullptr;
    opened = open_descriptor("self", path.get(), extent.writable ? O_RDWR : O_RDONLY);
    file = opened.get();
    locked_files.keep_if_locked(opened);
  }
  std::byte* start =
      base::raw_mmap(nullptr, mapping_bytes, PROT_READ | (extent.writable ? PROT_WRITE : 0),
                     MAP_SHARED, file, extent.offset);
  if (start == nullptr) return nullptr;
  for (const int advice : {MADV_DONTFORK, MADV_DONTDUMP}) {
    syscall(SYS_madvise, start, mapping_bytes, advice);
  }
  return start;
}

void PeerMappings::clear() {
  for (const Mapping& mapping : std::span(mappings_).first(std::exchange(count_, 0))) {
    if (mapping.start != nullptr) base::raw_munmap(mapping.start, mapping_bytes);
  }
  latest_ = &none;
}

}  // namespace urnic::direct
