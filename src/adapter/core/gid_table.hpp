// A port's GID table, laid out as the imitated adapter's driver does it.
#pragma once

#include <infiniband/verbs.h>

#include "adapter/core/host.hpp"

namespace urnic::core {

struct GidEntry {
  Address gid;
  ibv_gid_type type;
  Address address;  // Where packets with this source GID really come from.
};

class GidTable {
 public:
  explicit GidTable(const Host& host);

  uint32_t length() const { return length_; }
  // No entry from this index on is set.
  uint32_t end() const { return static_cast<uint32_t>(entries_.size()); }
  // Null if the entry is not set.
  const GidEntry* find(uint32_t index) const {
    return index < end() && entries_[index] ? &*entries_[index] : nullptr;
  }
  // The entry that the connection manager uses for an IP version.
  uint8_t index_for(Family family) const;

  // The address that packets to `gid` go to. It differs only for one of urnic's link-local GIDs,
  // whose MAC address holds the IPv4 address.
  static Address address_behind(const Address& gid);

 private:
  uint32_t length_;
  std::vector<std::optional<GidEntry>> entries_;
};

}  // namespace urnic::core
