#include "adapter/core/host.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <sys/syscall.h>
#include <unistd.h>
#include <algorithm>
#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/pretend_hosts.hpp"
#include "protocol/crc32.hpp"

namespace urnic::core {
namespace {

// IPv6, UDP, the longest transport headers of a full packet, and the ICRC.
constexpr uint32_t header_allowance_bytes = 40 + 8 + 12 + 4 + 16 + 4 + 4;

ifreq query_interface(const std::string& name, unsigned long question) {
  const base::Descriptor probe(
      base::checked(base::raw_socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC), "open a UDP socket"));
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  if (ioctl(probe.get(), question, &request) < 0) {
    base::refuse(ENODEV, "this host has no network interface '{}'; `ip link` lists them", name);
  }
  return request;
}

bool is_link_local(const Address& address) { return load_big<2>(address.gid.data()) >> 6 == 0x3fa; }

using InterfaceList = std::unique_ptr<ifaddrs, void (*)(ifaddrs*)>;

// Null on a failure.
InterfaceList list_interfaces() {
  ifaddrs* first = nullptr;
  return {getifaddrs(&first) == 0 ? first : nullptr, freeifaddrs};
}

Address private_address(size_t device) {
  const uint32_t address = htonl(INADDR_LOOPBACK + static_cast<uint32_t>(device));
  return Address::from_ipv4(&address);
}

}  // namespace

// A new IPv6 address is listed before it can be used.
bool can_bind(const Address& address) {
  const base::Descriptor probe(
      base::raw_socket(socket_domain(address.family()), SOCK_DGRAM | SOCK_CLOEXEC));
  const SocketAddress local = address.with_port(0);
  return probe && bind(probe.get(), &local.any, local.size()) == 0;
}

Host::Host(const base::Settings& settings)
    : device_(settings.device),
      model_(settings.devices.model()),
      transport_(settings.transport),
      private_(settings.interface.empty()),
      interface_(private_ ? "lo" : settings.interface),
      interface_index_(
          static_cast<unsigned>(query_interface(interface_, SIOCGIFINDEX).ifr_ifindex)),
      nominal_port_(settings.udp_port),
      first_addresses_(settings.devices.size()) {
  const auto link_mtu = static_cast<uint32_t>(query_interface(interface_, SIOCGIFMTU).ifr_mtu);
  while (mtu_bytes_ > 256 && mtu_bytes_ + header_allowance_bytes > link_mtu) mtu_bytes_ /= 2;

  find_addresses(settings);
  addresses_ = first_addresses_.at(device_);
  if (private_ || addresses().empty()) require_enabled();
  if (addresses().empty()) {
    base::refuse(EADDRNOTAVAIL, "the interface {} has no IPv4 or routable IPv6 address",
                 interface_);
  }
  // A locally administered prefix, which is no vendor's.
  guid_ = uint64_t{0x02757200} << 32 | protocol::crc32(0, addresses().front().gid);
}

void Host::find_addresses(const base::Settings& settings) {
  const InterfaceList list = list_interfaces();
  if (!list && !private_) base::throw_errno("list this host's addresses");
  const std::vector<std::string>& interfaces = settings.device_options.interfaces;
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    const auto address =
        entry->ifa_addr != nullptr ? Address::from_socket(*entry->ifa_addr) : std::nullopt;
    if (!address) continue;
    if (private_) other_local_addresses_.push_back(*address);
    const auto owner = std::ranges::find(interfaces, entry->ifa_name);
    if (owner == interfaces.end()) continue;
    std::optional<Address>& first = first_addresses_[owner - interfaces.begin()][address->family()];
    if (!first && !is_link_local(*address) && can_bind(*address)) first = address;
  }
  if (!private_) return;
  for (const Family family : families) {
    if (can_bind(Address::loopback(family)))
      first_addresses_[0][family] = Address::loopback(family);
  }
  for (size_t device = 1; device < first_addresses_.size(); ++device)
    first_addresses_[device][Family::ipv4] = private_address(device);
}

void Host::require_enabled() const {
  if ((query_interface(interface_, SIOCGIFFLAGS).ifr_flags & IFF_UP) != 0) return;
  base::refuse(ENETDOWN, "the interface {0} is down; `ip link set {0} up` mends that", interface_);
}

// IFF_RUNNING follows a carrier that has just come only after a moment.
bool Host::link_is_up() const {
  constexpr unsigned has_carrier = 1U << 16;  // IFF_LOWER_UP, which glibc lacks.
  const InterfaceList list = list_interfaces();
  for (const ifaddrs* entry = list.get(); entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_name != interface_) continue;
    return (entry->ifa_flags & IFF_UP) != 0 &&
           (entry->ifa_flags & (IFF_RUNNING | has_carrier)) != 0;
  }
  return !list;
}

void Host::follow(const Conditions& conditions) {
  conditions_ = conditions;
  addresses_[Family::ipv4] = ipv4_of(device_);
}

std::optional<Address> Host::ipv4_of(uint8_t device) const {
  const Address& changed = conditions_.devices[device].address;
  return changed != Address{} ? changed : first_addresses_[device][Family::ipv4];
}

bool Host::is_partitioned_from(const Address& address) const {
  const unsigned host = base::host_of(address);
  return host != 0 && (conditions_.partitioned & base::host_bit(host)) != 0;
}

std::vector<Address> Host::addresses() const {
  std::vector<Address> all;
  for (const std::optional<Address>& address : addresses_)
    if (address) all.push_back(*address);
  return all;
}

std::optional<uint8_t> Host::sibling_with(const Address& address) const {
  if (address == addresses_[address.family()]) return std::nullopt;
  for (uint8_t device = 0; device < static_cast<uint8_t>(first_addresses_.size()); ++device) {
    if (device != device_ &&
        (address == ipv4_of(device) || address == first_addresses_[device][Family::ipv6]))
      return device;
  }
  return std::nullopt;
}

uint8_t Host::device_towards(const Address& destination) const {
  if (private_ || first_addresses_.size() == 1) return 0;
  const base::Descriptor probe(
      base::raw_socket(socket_domain(destination.family()), SOCK_DGRAM | SOCK_CLOEXEC));
  SocketAddress name = destination.with_port(nominal_port_);
  socklen_t size = sizeof name;
  // Connecting a UDP socket sends nothing.
  if (syscall(SYS_connect, probe.get(), &name.any, name.size()) != 0 ||
      getsockname(probe.get(), &name.any, &size) != 0)
    return 0;
  for (uint8_t device = 0; device < static_cast<uint8_t>(first_addresses_.size()); ++device) {
    if (first_addresses_[device][destination.family()] == Address::from_socket(name.any))
      return device;
  }
  return 0;
}

std::optional<Address> Host::sibling_address(uint16_t lid) const {
  const bool is_sibling =
      private_ && lid != 0 && lid <= first_addresses_.size() && lid != this->lid();
  return is_sibling ? ipv4_of(static_cast<uint8_t>(lid - 1)) : std::nullopt;
}

bool Host::means_this_adapter(const Address& address) const {
  if (address == addresses_[address.family()] || address.is_wildcard()) return true;
  return device_ == 0 && !sibling_with(address) &&
         (address.is_loopback() ||
          std::ranges::find(other_local_addresses_, address) != other_local_addresses_.end());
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
    return {addresses_[family].value_or(addresses().front()), Path::Reach::this_host};
  }
  const std::optional<Address> group = group_for(destination);
  const Address target = group.value_or(destination);
  const bool reachable =
      addresses_[target.family()] && (group || !private_ || sibling_with(target));
  return {target, reachable ? Path::Reach::network : Path::Reach::nowhere};
}

}  // namespace urnic::core
