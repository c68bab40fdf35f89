#include "adapter/core/host.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "protocol/crc32.hpp"

namespace urnic::core {
namespace {

// IPv6, UDP, the longest transport headers of a full packet, and the ICRC.
constexpr uint32_t header_allowance_bytes = 40 + 8 + 12 + 4 + 16 + 4 + 4;

ifreq query_interface(const std::string& name, unsigned long question) {
  const base::Descriptor probe(
      base::checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a UDP socket"));
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  if (ioctl(probe.get(), question, &request) < 0) {
    base::refuse(ENODEV, "this host has no network interface '{}'; `ip link` lists them", name);
  }
  return request;
}

bool is_link_local(const Address& address) { return load_big<2>(address.gid.data()) >> 6 == 0x3fa; }

// A new IPv6 address is listed before it can be used.
bool can_bind(const Address& address) {
  const base::Descriptor probe(
      socket(socket_domain(address.family()), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const SocketAddress local = address.with_port(0);
  return probe && bind(probe.get(), &local.any, local.size()) == 0;
}

}  // namespace

Host::Host(const base::Settings& settings)
    : private_(settings.interface.empty()),
      interface_(private_ ? "lo" : settings.interface),
      interface_index_(
          static_cast<unsigned>(query_interface(interface_, SIOCGIFINDEX).ifr_ifindex)),
      nominal_port_(settings.udp_port) {
  if ((query_interface(interface_, SIOCGIFFLAGS).ifr_flags & IFF_UP) == 0) {
    base::refuse(ENETDOWN, "the interface {0} is down; `ip link set {0} up` mends that",
                 interface_);
  }
  const auto link_mtu = static_cast<uint32_t>(query_interface(interface_, SIOCGIFMTU).ifr_mtu);
  while (mtu_bytes_ > 256 && mtu_bytes_ + header_allowance_bytes > link_mtu) mtu_bytes_ /= 2;

  ifaddrs* first = nullptr;
  if (getifaddrs(&first) < 0 && !private_) base::throw_errno("list this host's addresses");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto address =
        entry->ifa_addr != nullptr ? Address::from_socket(*entry->ifa_addr) : std::nullopt;
    if (!address) continue;
    if (private_) {
      other_local_addresses_.push_back(*address);
    } else if (entry->ifa_name == interface_ && !addresses_[address->family()] &&
               !is_link_local(*address) && can_bind(*address)) {
      addresses_[address->family()] = address;
    }
  }
  for (const Family family : families) {
    if (private_ && can_bind(Address::loopback(family))) {
      addresses_[family] = Address::loopback(family);
    }
  }
  if (gids().empty()) {
    base::refuse(EADDRNOTAVAIL, "the interface {} has no IPv4 or routable IPv6 address",
                 interface_);
  }
}

std::vector<Address> Host::gids() const {
  std::vector<Address> gids;
  for (const std::optional<Address>& address : addresses_)
    if (address) gids.push_back(*address);
  return gids;
}

uint64_t Host::guid() const {
  // A locally administered prefix, which is no vendor's.
  return uint64_t{0x02757200} << 32 | protocol::crc32(0, gids().front().gid);
}

bool Host::means_this_adapter(const Address& address) const {
  return address == addresses_[address.family()] || address.is_loopback() ||
         address.is_wildcard() ||
         std::ranges::find(other_local_addresses_, address) != other_local_addresses_.end();
}

std::optional<Address> Host::group_for(const Address& mgid) const {
  if (!mgid.is_multicast()) return std::nullopt;
  const Address embedded = Address::from_ipv4(&mgid.gid[12]);
  if (load_big<2>(&mgid.gid[10]) == 0xffff && embedded.is_multicast()) return embedded;
  if (!private_ && addresses_[Family::ipv6]) return mgid;
  // Loopback does not route IPv6 multicast, so such a group borrows a local IPv4 one.
  const uint32_t borrowed = htonl(239U << 24 | (protocol::crc32(0, mgid.gid) & 0xffffff));
  return Address::from_ipv4(&borrowed);
}

Path Host::path_to(const Address& destination, Family source) const {
  if (means_this_adapter(destination)) {
    const Family family = destination.is_wildcard() ? source : destination.family();
    return {addresses_[family].value_or(gids().front()), Path::Reach::this_host};
  }
  const std::optional<Address> group = group_for(destination);
  const Address target = group.value_or(destination);
  const bool reachable = addresses_[target.family()] && (group || !private_);
  return {target, reachable ? Path::Reach::network : Path::Reach::nowhere};
}

}  // namespace urnic::core
