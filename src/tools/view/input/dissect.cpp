#include "tools/view/input/dissect.hpp"

#include <algorithm>

#include "base/settings.hpp"

namespace urnic::view {
namespace {

enum class LinkType : uint32_t {
  null = 0,
  ethernet = 1,
  old_raw = 12,
  raw = 101,
  loop = 108,
  cooked = 113,
  erf = 197,
  ipv4 = 228,
  ipv6 = 229,
  infiniband = 247,
  cooked_2 = 276,
};

constexpr uint32_t ipv4_type = 0x0800;
constexpr uint32_t ipv6_type = 0x86dd;
constexpr uint32_t roce_v1_type = 0x8915;
constexpr uint16_t vxlan_port = 4789;
constexpr uint16_t geneve_port = 6081;

bool is_vlan_tag(uint32_t type) { return type == 0x8100 || type == 0x88a8 || type == 0x9100; }

void read_ports(ConstBytes tcp_or_udp, protocol::Flow& flow) {
  flow.source_port = static_cast<uint16_t>(load_big<2>(tcp_or_udp.data()));
  flow.destination_port = static_cast<uint16_t>(load_big<2>(&tcp_or_udp[2]));
}

// `tcp` is what was captured of a segment of `size` bytes.
Dissected dissect_tcp(Datagram& outer, ConstBytes tcp, size_t size) {
  constexpr size_t least_header_bytes = 20;
  if (size < least_header_bytes) return Skipped::other_traffic;
  if (tcp.size() < least_header_bytes) return Skipped::truncated_tcp;
  const size_t header_bytes = size_t{4} * (raw(tcp[12]) >> 4U);
  if (header_bytes < least_header_bytes || header_bytes > size) return Skipped::other_traffic;
  tcp = tcp.first(std::min(tcp.size(), size));
  read_ports(tcp, outer.flow);
  return TcpSegment{.flow = outer.flow,
                    .sequence = load_big<4>(&tcp[4]),
                    .flags = raw(tcp[13]),
                    .front = tcp.subspan(std::min(tcp.size(), header_bytes)),
                    .size = size - header_bytes,
                    .interface = outer.interface};
}

// Returns the IP length without link padding. The header's length is 0 if offload made the packet
// too long for that field.
size_t stated_size(ConstBytes ip, size_t size) {
  const bool is_ipv4 = raw(ip[0]) >> 4U == 4;
  const size_t stated = load_big<2>(&ip[is_ipv4 ? 2 : 4]);
  return stated == 0 ? size : std::min(size, stated + (is_ipv4 ? 0 : protocol::ipv6_header_bytes));
}

// `ip` is what was captured of an IP packet that is at most `size` bytes long.
Dissected dissect_transport(Datagram& datagram, unsigned protocol, ConstBytes ip,
                            size_t header_bytes, size_t size) {
  const ConstBytes rest = ip.subspan(std::min(header_bytes, ip.size()));
  if (protocol == IPPROTO_TCP) {
    return dissect_tcp(datagram, rest,
                       std::max(stated_size(ip, size), header_bytes) - header_bytes);
  }
  if (protocol == IPPROTO_GRE) return Skipped::tunnel;
  if (protocol != IPPROTO_UDP) return Skipped::other_traffic;
  if (rest.size() < protocol::udp_header_bytes) return Skipped::truncated;

  read_ports(rest, datagram.flow);
  const uint16_t port = datagram.flow.destination_port;
  if (port == vxlan_port || port == geneve_port) return Skipped::tunnel;
  // The length is 0 in a batch of more than 64 KiB.
  const size_t stated = load_big<2>(&rest[4]);
  const size_t udp_bytes = stated >= protocol::udp_header_bytes ? stated : size - header_bytes;
  if (udp_bytes > size - header_bytes) {
    return port == base::roce_udp_port ? Skipped::malformed : Skipped::other_traffic;
  }
  datagram.size = udp_bytes - protocol::udp_header_bytes;
  datagram.ip_and_udp = ip.first(header_bytes + protocol::udp_header_bytes);
  datagram.front = rest.first(std::min(rest.size(), udp_bytes)).subspan(protocol::udp_header_bytes);
  return datagram;
}

Dissected dissect_ipv4(Datagram& datagram, ConstBytes ip, size_t size) {
  if (ip.size() < protocol::ipv4_header_bytes) return Skipped::truncated;
  const size_t header_bytes = size_t{4} * (raw(ip[0]) & 0xfU);
  if (header_bytes < protocol::ipv4_header_bytes) return Skipped::other_traffic;
  const unsigned protocol = raw(ip[9]);
  if ((load_big<2>(&ip[6]) & 0x3fff) != 0) {
    return protocol == IPPROTO_UDP ? Skipped::fragment : Skipped::other_traffic;
  }
  datagram.flow = {.source = Address::from_ipv4(&ip[12]),
                   .destination = Address::from_ipv4(&ip[16]),
                   .traffic_class = raw(ip[1])};
  datagram.ip_id = static_cast<uint16_t>(load_big<2>(&ip[4]));
  return dissect_transport(datagram, protocol, ip, header_bytes, size);
}

Dissected dissect_ipv6(Datagram& datagram, ConstBytes ip, size_t size) {
  if (ip.size() < protocol::ipv6_header_bytes) return Skipped::truncated;
  datagram.flow = {.source = Address::from_gid(&ip[8]),
                   .destination = Address::from_gid(&ip[24]),
                   .traffic_class = static_cast<uint8_t>(load_big<2>(ip.data()) >> 4)};
  unsigned protocol = raw(ip[6]);
  size_t header_bytes = protocol::ipv6_header_bytes;
  while (protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
         protocol == IPPROTO_DSTOPTS) {
    if (ip.size() < header_bytes + 2) return Skipped::truncated;
    protocol = raw(ip[header_bytes]);
    header_bytes += size_t{8} * (raw(ip[header_bytes + 1]) + 1U);
  }
  if (protocol == IPPROTO_FRAGMENT) return Skipped::fragment;
  return dissect_transport(datagram, protocol, ip, header_bytes, size);
}

Dissected dissect_ip(const Frame& frame, size_t start, uint32_t interface) {
  if (frame.front.size() <= start) return Skipped::truncated;
  Datagram datagram{.interface = interface};
  const ConstBytes ip = frame.front.subspan(start);
  const unsigned version = raw(ip[0]) >> 4U;
  if (version == 4) return dissect_ipv4(datagram, ip, frame.size - start);
  if (version == 6) return dissect_ipv6(datagram, ip, frame.size - start);
  return Skipped::other_traffic;
}

// A link header of `start` bytes that has an EtherType at `type_offset`.
Dissected dissect_ether_type(const Frame& frame, size_t type_offset, size_t start,
                             uint32_t interface) {
  if (frame.front.size() < start) return Skipped::truncated;
  uint32_t type = load_big<2>(&frame.front[type_offset]);
  for (; is_vlan_tag(type); start += 4) {
    if (frame.front.size() < start + 4) return Skipped::truncated;
    type = load_big<2>(&frame.front[start + 2]);
  }
  if (type == roce_v1_type) return Skipped::roce_v1;
  if (type != ipv4_type && type != ipv6_type) return Skipped::other_traffic;
  return dissect_ip(frame, start, interface);
}

}  // namespace

Dissected dissect_frame(const Frame& frame) {
  constexpr size_t cooked_bytes = 16;
  constexpr size_t cooked_2_bytes = 20;
  const ConstBytes bytes = frame.front;
  switch (LinkType{frame.link_type}) {
    case LinkType::ethernet: return dissect_ether_type(frame, 12, 14, frame.interface);
    case LinkType::cooked:
      if (bytes.size() < cooked_bytes) return Skipped::truncated;
      return dissect_ether_type(frame, 14, cooked_bytes, frame.interface << 8 | raw(bytes[1]));
    case LinkType::cooked_2:
      if (bytes.size() < cooked_2_bytes) return Skipped::truncated;
      return dissect_ether_type(frame, 0, cooked_2_bytes,
                                load_big<4>(&bytes[4]) << 8 | raw(bytes[10]));
    case LinkType::null:
    case LinkType::loop: return dissect_ip(frame, 4, frame.interface);
    case LinkType::old_raw:
    case LinkType::raw:
    case LinkType::ipv4:
    case LinkType::ipv6: return dissect_ip(frame, 0, frame.interface);
    case LinkType::erf:
    case LinkType::infiniband: return Skipped::infiniband;
  }
  return Skipped::link_type;
}

}  // namespace urnic::view
