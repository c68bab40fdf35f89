#include "base/address.hpp"

#include <arpa/inet.h>

namespace urnic {

Address Address::from_gid(const void* sixteen_bytes) {
  Address address;
  std::memcpy(address.gid.data(), sixteen_bytes, address.gid.size());
  return address;
}

Address Address::from_ipv4(const void* four_bytes) {
  Address address = wildcard(Family::ipv4);
  std::memcpy(&address.gid[12], four_bytes, 4);
  return address;
}

std::optional<Address> Address::from_socket(const sockaddr& address) {
  if (address.sa_family == AF_INET) {
    return from_ipv4(&reinterpret_cast<const sockaddr_in&>(address).sin_addr);
  }
  if (address.sa_family == AF_INET6) {
    return from_gid(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  return std::nullopt;
}

std::optional<Address> Address::from_ipv4_text(const std::string& text) {
  in_addr bytes{};
  return inet_pton(AF_INET, text.c_str(), &bytes) == 1 ? std::optional(from_ipv4(&bytes))
                                                       : std::nullopt;
}

Address Address::wildcard(Family family) {
  Address address;
  if (family == Family::ipv4) store_big<2>(&address.gid[10], 0xffff);
  return address;
}

Address Address::loopback(Family family) {
  Address address = wildcard(family);
  store_big<4>(&address.gid[12], family == Family::ipv4 ? INADDR_LOOPBACK : 1);
  return address;
}

bool Address::is_loopback() const {
  return family() == Family::ipv4 ? raw(gid[12]) == IN_LOOPBACKNET
                                  : *this == loopback(Family::ipv6);
}

bool Address::is_multicast() const {
  return family() == Family::ipv4 ? raw(gid[12]) >> 4 == 0xe : raw(gid[0]) == 0xff;
}

SocketAddress Address::with_port(uint16_t port) const {
  SocketAddress address{.ipv6 = {}};
  if (family() == Family::ipv4) {
    address.ipv4.sin_family = AF_INET;
    address.ipv4.sin_port = htons(port);
    std::memcpy(&address.ipv4.sin_addr, &gid[12], 4);
  } else {
    address.ipv6.sin6_family = AF_INET6;
    address.ipv6.sin6_port = htons(port);
    std::memcpy(&address.ipv6.sin6_addr, gid.data(), gid.size());
  }
  return address;
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(socket_domain(family()), header_bytes().data(), text.data(), text.size());
  return text.data();
}

}  // namespace urnic
