// The names and addresses of the hosts that --hosts makes. Hosts count from 1, and devices from 0.
#pragma once

#include "base/address.hpp"
#include "base/text.hpp"

namespace urnic::base {

inline constexpr unsigned max_hosts = 64;

// It is set on a pretend host, and only there.
inline constexpr const char* host_file_variable = "URNIC_HOSTFILE";

inline std::string host_name(unsigned host) { return format("host{}", host); }

// A set of hosts has this bit for each.
constexpr uint64_t host_bit(unsigned host) { return uint64_t{1} << (host - 1); }

// Each device's network is 10.DEVICE.0.0/16, and a host owns 10.DEVICE.HOST.0/24 of it.
inline Address host_address(unsigned host, unsigned device, uint8_t last_byte = 1) {
  const std::array<uint8_t, 4> bytes{10, static_cast<uint8_t>(device), static_cast<uint8_t>(host),
                                     last_byte};
  return Address::from_ipv4(bytes.data());
}

// A device's MAC address is a locally administered prefix and its IPv4 address.
inline uint64_t mac_address(const Address& address) {
  return uint64_t{0x0275} << 32 | load_big<4>(&address.gid[12]);
}

// The host that owns an address, or 0.
inline unsigned host_of(const Address& address) {
  const unsigned host = raw(address.gid[14]);
  const bool is_owned = address.family() == Family::ipv4 && raw(address.gid[12]) == 10;
  return is_owned && host <= max_hosts ? host : 0;
}

}  // namespace urnic::base
