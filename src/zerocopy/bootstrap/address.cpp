#include "zerocopy/bootstrap/address.hpp"

#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace urnic::zerocopy::detail {
namespace {

// A RoCE port lists its IPv4 addresses among its GIDs.
void add_gid_addresses(ibv_context* context, uint8_t port, std::vector<Address>& found) {
  ibv_port_attr attributes{};
  if (ibv_query_port(context, port, &attributes) != 0 || attributes.state != IBV_PORT_ACTIVE)
    return;
  for (int index = 0; index < attributes.gid_tbl_len; ++index) {
    ibv_gid gid{};
    in6_addr address{};
    if (ibv_query_gid(context, port, index, &gid) != 0) continue;
    std::memcpy(&address, &gid, sizeof address);
    if (!IN6_IS_ADDR_V4MAPPED(&address)) continue;
    const sockaddr_in socket{AF_INET, 0, {address.s6_addr32[3]}};
    found.emplace_back(reinterpret_cast<const sockaddr&>(socket));
  }
}

std::vector<Address> gid_addresses() {
  int count = 0;
  const Owned<ibv_device*, ibv_free_device_list> devices(ibv_get_device_list(&count));
  if (!devices || count == 0) {
    throw Error(Status::unreachable,
                "this host has no RDMA adapter; `urnic run -- PROGRAM` provides one");
  }
  std::vector<Address> found;
  for (ibv_device* device : std::span(devices.get(), count)) {
    const Owned<ibv_context, ibv_close_device> context(ibv_open_device(device));
    ibv_device_attr attributes{};
    if (!context || ibv_query_device(context.get(), &attributes) != 0) continue;
    for (int port = 1; port <= attributes.phys_port_cnt; ++port) {
      add_gid_addresses(context.get(), static_cast<uint8_t>(port), found);
    }
  }
  return found;
}

void add_interface_addresses(std::vector<Address>& found) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  const Owned<ifaddrs, freeifaddrs> owner(first);
  for (const unsigned loopback : {0U, unsigned{IFF_LOOPBACK}}) {
    for (const int family : {AF_INET, AF_INET6}) {
      for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == family &&
            (entry->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == (IFF_UP | loopback)) {
          found.emplace_back(*entry->ifa_addr);
        }
      }
    }
  }
}

}  // namespace

Address::Address(const sockaddr& socket) {
  storage_.sin6_family = socket.sa_family;
  std::memcpy(&storage_, &socket, size());
}

Address Address::of_service(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const std::string_view port = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.begin(), port.end(), number);
  if (host.empty() || error != std::errc() || end != port.end() || number == 0) {
    throw Error(Status::invalid,
                "'" + std::string(text) + "' is not HOST:PORT, with a port from 1 to 65535");
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return of_host(std::string(host), std::string(port));
}

Address Address::of_host(const std::string& host, const std::string& port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found)) {
    throw Error(Status::invalid, "cannot resolve '" + host + "': " + gai_strerror(error));
  }
  const Address address(*found->ai_addr);
  freeaddrinfo(found);
  return address;
}

socklen_t Address::size() const {
  return storage_.sin6_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

Address Address::without_port() const {
  Address copy = *this;
  // IPv4 and IPv6 keep the port at the same offset.
  copy.storage_.sin6_port = 0;
  return copy;
}

std::string Address::host_text() const {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&storage_), size(), text.data(), text.size(),
              nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

std::vector<Address> adapter_addresses(const std::optional<Address>& hint) {
  std::vector<Address> found = gid_addresses();
  const auto is_hint = [&](const Address& one) { return one.host_text() == hint->host_text(); };
  if (hint && (found.empty() || std::ranges::any_of(found, is_hint))) {
    found.insert(found.begin(), hint->without_port());
  }
  add_interface_addresses(found);
  return found;
}

}  // namespace urnic::zerocopy::detail
