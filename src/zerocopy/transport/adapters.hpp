// The adapters that a node uses, one for each rail.
#pragma once

#include "zerocopy/transport/device.hpp"

namespace urnic::zerocopy::detail {

// Memory that is registered on every adapter.
struct Mrs {
  std::vector<OwnedMr> owned;
  Keys lkeys{};
  Keys rkeys{};
};

class Adapters {
 public:
  // Opens the first `most` different ports that `addresses` belong to. Throws Error if that gives
  // fewer than `least`.
  Adapters(const std::vector<Address>& addresses, size_t least, size_t most);

  size_t size() const { return devices_.size(); }
  Device& operator[](size_t rail) const { return *devices_[rail]; }
  const std::vector<std::unique_ptr<Device>>& devices() const { return devices_; }

  // Fills in what concerns the adapters.
  RankInfo info() const;
  // Returns nothing on failure, and leaves the cause in errno.
  std::optional<Mrs> register_memory(ConstBytes memory, bool writable) const;

 private:
  uint64_t cookie_ = random_word();
  std::vector<std::unique_ptr<Device>> devices_;
};

}  // namespace urnic::zerocopy::detail
