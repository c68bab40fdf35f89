// Memory registration. An MR lives while a region, a transfer, the cache or the pool holds a Pin.
#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "urnic/zerocopy/memory.hpp"
#include "zerocopy/transport/adapters.hpp"

namespace urnic::zerocopy::detail {

struct PinnedMr {
  Mrs mrs;
  ConstBytes memory;
  bool writable;
};
using Pin = std::shared_ptr<const PinnedMr>;

struct RegionState {
  Bytes memory;
  bool writable;
  RegionOptions options;
  Pin kept;
  std::weak_ptr<const PinnedMr> current;
};

// The local bytes of an operation. A Buffer keeps its region's state and its MR alive.
struct Buffer {
  Buffer part(size_t offset, size_t size) const {
    assert(lies_within(offset, size, memory.size()));
    return {memory.subspan(offset, size), writable, region, pin};
  }

  Bytes memory;
  bool writable = false;
  std::shared_ptr<RegionState> region{};
  Pin pin{};
};

// Memory that is registered once, and allocated first-fit.
class Pool {
 public:
  Pool(const Adapters& adapters, size_t bytes);

  Bytes allocate(size_t bytes);
  void free(Bytes block);
  const Pin& pin() const { return pin_; }

 private:
  static constexpr size_t line_bytes = 64;
  struct alignas(line_bytes) Line {
    std::array<std::byte, line_bytes> bytes;
  };
  static size_t lines_for(size_t bytes) { return bytes == 0 ? 1 : (bytes - 1) / line_bytes + 1; }

  std::vector<Line> lines_;
  std::map<size_t, size_t> free_;  // Maps the first line of each gap to its number of lines.
  Pin pin_;
};

class Registry {
 public:
  Registry(const Adapters& adapters, const Options& options);

  uint64_t add(Bytes memory, bool writable, RegionOptions options);
  std::pair<uint64_t, Bytes> allocate(size_t bytes);
  void remove(uint64_t region);
  // If `region` is unknown, the buffer counts as memory outside any region.
  Buffer buffer(Bytes memory, bool writable, uint64_t region) const;
  Buffer whole(uint64_t region) const;

  // Registers the buffer, unless it is registered already.
  Status pin(Buffer& buffer);
  // Gives the buffer a Pin on its region's MR, if the region has one.
  static void pin_if_registered(Buffer& buffer);

  // Registers memory of the library's own, which `registrations` does not count. Null on failure.
  Pin pin_own(Bytes memory) const;

  void invalidate(ConstBytes memory);
  size_t registrations() const { return registrations_; }
  size_t cached() const { return cache_.size(); }

 private:
  Pin find_or_register(ConstBytes memory, bool writable, bool caches);
  bool register_region(RegionState& region);

  const Adapters& adapters_;
  const Options& options_;
  size_t registrations_ = 0;
  Pool pool_;
  std::list<Pin> cache_;  // The most recently used is first.
  size_t cached_bytes_ = 0;
  std::unordered_map<uint64_t, std::shared_ptr<RegionState>> regions_;
  mutable const decltype(regions_)::value_type* last_found_ = nullptr;
};

}  // namespace urnic::zerocopy::detail
