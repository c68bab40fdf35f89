#include "adapter/core/gid_table.hpp"

#include "adapter/core/models.hpp"
#include "adapter/core/transport_rules.hpp"
#include "base/pretend_hosts.hpp"

namespace urnic::core {
namespace {

Address mac_gid(const Address& address) {
  Address gid;
  store_big<6>(gid.gid.data(), base::mac_address(address));
  return gid;
}

// fe80::/64, and the MAC address in modified EUI-64 form.
Address link_local_gid(const Address& address) {
  constexpr uint64_t local_bit = uint64_t{2} << 40;
  const uint64_t mac = base::mac_address(address) ^ local_bit;
  Address gid;
  store_big<2>(gid.gid.data(), 0xfe80);
  store_big<8>(&gid.gid[8], mac >> 24 << 40 | uint64_t{0xfffe} << 24 | (mac & mask_24_bits));
  return gid;
}

}  // namespace

GidTable::GidTable(const Host& host) : length_(facts_of(host.model()).gid_table_length) {
  const ModelFacts& facts = facts_of(host.model());
  const std::vector<Address> addresses = host.addresses();
  const ibv_gid_type type = rules_of(host.transport()).gid_type;
  if (host.transport() == Transport::iwarp && host.model() != base::Model::urnic) {
    length_ = 1;
    entries_.emplace_back(GidEntry{mac_gid(addresses.front()), type, addresses.front()});
    return;
  }
  const auto add = [&](const Address& gid, const Address& address) {
    if (facts.has_roce_v1) entries_.emplace_back(GidEntry{gid, IBV_GID_TYPE_ROCE_V1, address});
    entries_.emplace_back(GidEntry{gid, type, address});
  };
  const size_t entries_per_address = facts.has_roce_v1 ? 2 : 1;
  if (const std::optional<Address>& ipv4 = host.address(Family::ipv4);
      ipv4 && facts.has_link_local_gid) {
    add(link_local_gid(*ipv4), *ipv4);
  } else if (facts.has_link_local_gid) {
    entries_.resize(entries_per_address);
  }
  // In Linux, an address that comes back while its old entries are in use gets the next free ones.
  if (host.condition().gids_have_moved != 0)
    entries_.resize(entries_.size() + addresses.size() * entries_per_address);
  for (const Address& address : addresses) add(address, address);
}

uint8_t GidTable::index_for(Family family) const {
  auto index = static_cast<uint8_t>(end() - 1);
  while (index != 0 && !(entries_[index] && entries_[index]->address.family() == family)) --index;
  return entries_[index] ? index : static_cast<uint8_t>(end() - 1);
}

Address GidTable::address_behind(const Address& gid) {
  const std::array bytes{gid.gid[10], gid.gid[13], gid.gid[14], gid.gid[15]};
  const Address address = Address::from_ipv4(bytes.data());
  return link_local_gid(address) == gid ? address : gid;
}

}  // namespace urnic::core
