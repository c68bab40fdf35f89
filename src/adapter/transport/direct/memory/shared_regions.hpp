// The regions of this process that local peers may map: those in shared memory, and under
// --map-memory those whose pages can be swapped for shared ones. Any other keeps the usual path.
#pragma once

#include <list>

#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/direct/memory/coverage.hpp"
#include "adapter/transport/direct/memory/page_file.hpp"
#include "base/settings.hpp"

namespace urnic::direct {

class SharedRegions {
 public:
  SharedRegions(const base::Settings& settings, fabric::SharedState& shared_state,
                ChannelSet& channels);
  SharedRegions(const SharedRegions&) = delete;

  // Call it once the region has its key.
  void add(Key region) noexcept;
  // Call it before the region's key is freed or changed.
  void remove(Key region) noexcept;

  // These need the adapter's lock. The child's must run before anything writes to the heap.
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();
  // In a forked child.
  void abandon();
  // Adapters that are opened from now on share nothing with the abandoned ones.
  static void forget_swaps();

 private:
  struct Swaps;
  class CopyBarrier;

  // One of the program's own files.
  struct File {
    base::FileId id;
    base::Descriptor path;
    uint32_t users = 0;
  };

  struct Share {
    base::Range pages;
    File* file = nullptr;  // Null for swapped pages.
  };

  void share(uint32_t row, base::Range bytes);
  void share_file(uint32_t row, base::Range bytes, const base::Area& area);
  void share_by_swapping(uint32_t row, base::Range pages, const std::vector<base::Area>& areas);
  void release(base::Range pages) const noexcept;
  bool has_room_for_mappings() const;
  void unshare(Key region) noexcept;

  bool enabled_;
  bool swaps_pages_;
  fabric::SharedState& shared_state_;
  ChannelSet& channels_;
  std::map<uint32_t, Share> shared_regions_;  // By the row of the key.
  std::list<File> files_;
  std::shared_ptr<Swaps> swaps_;
  uint32_t regions_ = 0;  // Shared or not.
};

}  // namespace urnic::direct
