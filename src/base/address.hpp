// An IP address in the form of a RoCEv2 GID: IPv6 as it is, IPv4 behind ::ffff:.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace urnic {

enum class Family : uint8_t { ipv4, ipv6 };
inline constexpr std::array families{Family::ipv4, Family::ipv6};

constexpr int socket_domain(Family family) { return family == Family::ipv4 ? AF_INET : AF_INET6; }

union SocketAddress {
  sockaddr any;
  sockaddr_in ipv4;
  sockaddr_in6 ipv6;

  socklen_t size() const { return any.sa_family == AF_INET ? sizeof ipv4 : sizeof ipv6; }
  uint16_t port() const { return ntohs(any.sa_family == AF_INET ? ipv4.sin_port : ipv6.sin6_port); }
};

struct Address {
  std::array<std::byte, 16> gid{};

  static Address from_gid(const void* sixteen_bytes);
  static Address from_ipv4(const void* four_bytes);
  static std::optional<Address> from_socket(const sockaddr& address);
  // Nothing unless `text` is an IPv4 address.
  static std::optional<Address> from_ipv4_text(const std::string& text);
  static Address loopback(Family family);
  static Address wildcard(Family family);

  Family family() const {
    return load_big<8>(gid.data()) == 0 && load_big<4>(&gid[8]) == 0xffff ? Family::ipv4
                                                                          : Family::ipv6;
  }
  // The 4 or 16 bytes that an IP header holds.
  ConstBytes header_bytes() const {
    return ConstBytes(gid).subspan(family() == Family::ipv4 ? 12 : 0);
  }
  bool is_wildcard() const { return *this == wildcard(family()); }
  bool is_loopback() const;
  bool is_multicast() const;

  SocketAddress with_port(uint16_t port) const;
  std::string text() const;

  bool operator==(const Address& other) const {
    return std::memcmp(gid.data(), other.gid.data(), gid.size()) == 0;
  }
  bool operator<(const Address& other) const { return gid < other.gid; }
};

}  // namespace urnic
