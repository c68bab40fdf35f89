// Our mappings of the files behind one local peer's regions. A mapping covers an extent of a file,
// not a region, so regions come and go without a system call here.
#pragma once

#include <array>

#include "adapter/transport/direct/engine/peer_process.hpp"

namespace urnic::direct {

class PeerMappings {
 public:
  explicit PeerMappings(pid_t owner) : owner_(owner) {}
  PeerMappings(const PeerMappings&) = delete;
  ~PeerMappings() { clear(); }

  // Returns our address of the owner's `address`, valid for max_copy_bytes, or null.
  std::byte* find(const fabric::Backing& backing, uint64_t address) {
    const uint64_t offset = backing.offset + (address - backing.bytes.begin);
    const Extent wanted{backing.file, offset - offset % extent_bytes, backing.writable};
    const Mapping& mapping =
        latest_->extent == wanted ? *latest_ : look_up(wanted, backing.descriptor);
    return mapping.start != nullptr ? mapping.start + offset % extent_bytes : nullptr;
  }

  void clear();

 private:
  static constexpr uint64_t mapping_bytes = extent_bytes + max_copy_bytes;

  struct Extent {
    base::FileId file;
    uint64_t offset = 0;
    bool writable = false;

    bool operator==(const Extent&) const = default;
  };

  struct Mapping {
    Extent extent;
    std::byte* start = nullptr;  // Null if it cannot be mapped.
  };

  static const Mapping none;

  const Mapping& look_up(const Extent& extent, int descriptor);
  std::byte* map(const Extent& extent, int descriptor) const;

  pid_t owner_;
  const Mapping* latest_ = &none;
  size_t count_ = 0;
  std::array<Mapping, 128> mappings_;
};

}  // namespace urnic::direct
