// Where the adapter sits in this host's network: its interface, its addresses and its MTU.
#pragma once

#include <vector>

#include "adapter/core/conditions.hpp"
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
  // For the device that `settings` describes. Refuses an interface that is missing or has no
  // address.
  explicit Host(const base::Settings& settings);

  uint8_t device() const { return device_; }
  base::Model model() const { return model_; }
  Transport transport() const { return transport_; }

  // Takes over the addresses that `urnic fault` has given to this host's devices.
  void follow(const Conditions& conditions);
  const Conditions& conditions() const { return conditions_; }
  const Condition& condition() const { return conditions_.devices[device_]; }
  // Whether a partition lies between this pretend host and the owner of `address`.
  bool is_partitioned_from(const Address& address) const;

  // Without --interface nothing leaves loopback. Device N then has 127.0.0.N+1, and every other
  // local address means the first device.
  bool is_private() const { return private_; }
  // Whether the interface is up and has a carrier now.
  bool link_is_up() const;
  // Refuses an interface that has been set down.
  void require_enabled() const;
  const std::string& interface() const { return interface_; }
  unsigned interface_index() const { return interface_index_; }
  // The UDP port that ICRCs and captures show. A private fabric really binds any free one.
  uint16_t nominal_port() const { return nominal_port_; }
  // The largest path MTU that fits the interface.
  uint32_t mtu_bytes() const { return mtu_bytes_; }
  void limit_mtu(uint32_t bytes) { mtu_bytes_ = std::min(mtu_bytes_, bytes); }
  uint64_t guid() const { return guid_; }
  // RoCE has no LIDs. A private fabric has one, for programs that name their peer by nothing else.
  uint16_t lid() const { return private_ ? device_ + 1 : 0; }

  const std::optional<Address>& address(Family family) const { return addresses_[family]; }
  // IPv4 first.
  std::vector<Address> addresses() const;
  // The other device of this host that has `address`, if any.
  std::optional<uint8_t> sibling_with(const Address& address) const;
  // The device on the interface by which the kernel routes to `destination`, or else the first.
  uint8_t device_towards(const Address& destination) const;
  // The address of the other device that has `lid`, if any.
  std::optional<Address> sibling_address(uint16_t lid) const;

  bool means_this_adapter(const Address& address) const;
  // `source` decides the family of a destination that only says "this host".
  Path path_to(const Address& destination, Family source) const;
  // The IP group that carries a multicast GID's traffic.
  std::optional<Address> group_for(const Address& mgid) const;

 private:
  void find_addresses(const base::Settings& settings);
  std::optional<Address> ipv4_of(uint8_t device) const;

  uint8_t device_;
  base::Model model_;
  Transport transport_;
  bool private_;
  std::string interface_;
  unsigned interface_index_;
  uint16_t nominal_port_;
  uint32_t mtu_bytes_ = 4096;
  PerFamily<std::optional<Address>> addresses_{};
  std::vector<PerFamily<std::optional<Address>>> first_addresses_;  // By device, before any fault.
  std::vector<Address> other_local_addresses_;
  uint64_t guid_;
  Conditions conditions_;
};

// Whether a socket of this host can have the address now.
bool can_bind(const Address& address);

}  // namespace urnic::core
