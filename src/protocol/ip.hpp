// The IP, UDP and TCP headers around a packet. The kernel writes the real ones; we rebuild them for
// the ICRC, for captures, and for the GRH in front of a UD message.
#pragma once

#include "base/address.hpp"

namespace urnic::protocol {

inline constexpr size_t ipv4_header_bytes = 20;
inline constexpr size_t ipv6_header_bytes = 40;
inline constexpr size_t udp_header_bytes = 8;

struct Flow {
  Address source;
  Address destination;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;

  bool operator==(const Flow&) const = default;
};

constexpr size_t ip_header_bytes(Family family) {
  return family == Family::ipv4 ? ipv4_header_bytes : ipv6_header_bytes;
}

// Writes the IP and the UDP header, and returns their size.
size_t write_ip_and_udp(const Flow& flow, size_t payload_bytes, uint16_t id, std::byte* out);

// Fills in the checksum that write_ip_and_udp() left as zero.
void set_udp_checksum(Family family, Bytes ip_packet);

inline constexpr uint8_t tcp_fin = 0x01;
inline constexpr uint8_t tcp_syn = 0x02;
inline constexpr uint8_t tcp_reset = 0x04;
inline constexpr uint8_t tcp_push = 0x08;
inline constexpr uint8_t tcp_ack = 0x10;

struct TcpHeader {
  uint32_t sequence;
  uint32_t acknowledged;
  uint8_t flags;

  // A SYN has an option that scales the window.
  size_t size() const { return (flags & tcp_syn) != 0 ? 24 : 20; }
};

// Writes a whole IP packet with a TCP segment. `out` has its size.
void write_tcp_packet(const Flow& flow, const TcpHeader& header, ConstBytes payload, Bytes out);

// The GRH that a UD receive starts with: an IPv6 header, or 20 zeroes and an IPv4 header.
using RouteHeader = std::array<std::byte, 40>;
RouteHeader route_header(const Flow& flow, size_t payload_bytes);

// The addresses and the traffic class in a route header, or nothing if it is neither kind.
std::optional<Flow> parse_route_header(const RouteHeader& header);

}  // namespace urnic::protocol
