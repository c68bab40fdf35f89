// Where the adapter sits in this host's network: its interface, its addresses and its MTU.
#pragma once

#include <vector>

#include "base/path.hpp"
#include "base/settings.hpp"

namespace urnic::core {

template <typename Value>
struct PerFamily : std::array<Value, families.size()> {
  Value& operator[](Family family) { return this->data()[raw(family)]; }
  const Value& operator[](Family family) const { return this->data()[raw(family)]; }
};

class Host {
 public:
  // Refuses an interface that is missing, down or without an address.
  explicit Host(const base::Settings& settings);

  // Without --interface nothing leaves loopback, and every local address means this adapter.
  bool is_private() const { return private_; }
  const std::string& interface() const { return interface_; }
  unsigned interface_index() const { return interface_index_; }
  // The UDP port that ICRCs and captures show. A private fabric really binds any free one.
  uint16_t nominal_port() const { return nominal_port_; }
  // The largest path MTU that fits the interface.
  uint32_t mtu_bytes() const { return mtu_bytes_; }
  void limit_mtu(uint32_t bytes) { mtu_bytes_ = std::min(mtu_bytes_, bytes); }
  uint64_t guid() const;
  // RoCE has no LIDs. A private fabric has one, for programs that name their peer by nothing else.
  uint16_t lid() const { return private_ ? 1 : 0; }

  const std::optional<Address>& address(Family family) const { return addresses_[family]; }
  // The GID table: IPv4 first.
  std::vector<Address> gids() const;

  bool means_this_adapter(const Address& address) const;
  // `source` decides the family of a destination that only says "this host".
  Path path_to(const Address& destination, Family source) const;
  // The IP group that carries a multicast GID's traffic.
  std::optional<Address> group_for(const Address& mgid) const;

 private:
  bool private_;
  std::string interface_;
  unsigned interface_index_;
  uint16_t nominal_port_;
  uint32_t mtu_bytes_ = 4096;
  PerFamily<std::optional<Address>> addresses_{};
  std::vector<Address> other_local_addresses_;
};

}  // namespace urnic::core
