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

// `tcp` is what was captured of a segment of `size` bytes.
Opened open_tcp(const Datagram& outer, ConstBytes tcp, size_t size) {
  constexpr size_t least_header_bytes = 20;
  if (size < least_header_bytes) return Skipped::other_traffic;
  if (tcp.size() < least_header_bytes) return Skipped::snapped_tcp;
  const size_t header_bytes = size_t{4} * (raw(tcp[12]) >> 4U);
  if (header_bytes < least_header_bytes || header_bytes > size) return Skipped::other_traffic;
  tcp = tcp.first(std::min(tcp.size(), size));
  return TcpSegment{.source = outer.flow.source,
                    .destination = outer.flow.destination,
                    .source_port = static_cast<uint16_t>(load_big<2>(tcp.data())),
                    .destination_port = static_cast<uint16_t>(load_big<2>(&tcp[2])),
                    .sequence = load_big<4>(&tcp[4]),
                    .flags = raw(tcp[13]),
                    .front = tcp.subspan(std::min(tcp.size(), header_bytes)),
                    .size = size - header_bytes,
                    .interface = outer.interface};
}

// The link may have padded the packet. Its length is 0 if offload has made it too long to state.
size_t stated_size(ConstBytes ip, size_t size) {
  const bool is_ipv4 = raw(ip[0]) >> 4U == 4;
  const size_t stated = load_big<2>(&ip[is_ipv4 ? 2 : 4]);
  return stated == 0 ? size : std::min(size, stated + (is_ipv4 ? 0 : protocol::ipv6_header_bytes));
}

// `ip` is what was captured of an IP packet that is at most `size` bytes long.
Opened open_transport(Datagram& datagram, unsigned protocol, ConstBytes ip, size_t header_bytes,
                      size_t size) {
  const ConstBytes rest = ip.subspan(std::min(header_bytes, ip.size()));
  if (protocol == IPPROTO_TCP) {
    return open_tcp(datagram, rest, std::max(stated_size(ip, size), header_bytes) - header_bytes);
  }
  if (protocol == IPPROTO_GRE) return Skipped::tunnel;
  if (protocol != IPPROTO_UDP) return Skipped::other_traffic;
  if (rest.size() < protocol::udp_header_bytes) return Skipped::snapped;

  datagram.flow.source_port = static_cast<uint16_t>(load_big<2>(rest.data()));
  datagram.flow.destination_port = static_cast<uint16_t>(load_big<2>(&rest[2]));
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

Opened open_ipv4(Datagram& datagram, ConstBytes ip, size_t size) {
  if (ip.size() < protocol::ipv4_header_bytes) return Skipped::snapped;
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
  return open_transport(datagram, protocol, ip, header_bytes, size);
}

Opened open_ipv6(Datagram& datagram, ConstBytes ip, size_t size) {
  if (ip.size() < protocol::ipv6_header_bytes) return Skipped::snapped;
  datagram.flow = {.source = Address::from_gid(&ip[8]),
                   .destination = Address::from_gid(&ip[24]),
                   .traffic_class = static_cast<uint8_t>(load_big<2>(ip.data()) >> 4)};
  unsigned protocol = raw(ip[6]);
  size_t header_bytes = protocol::ipv6_header_bytes;
  while (protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING ||
         protocol == IPPROTO_DSTOPTS) {
    if (ip.size() < header_bytes + 2) return Skipped::snapped;
    protocol = raw(ip[header_bytes]);
    header_bytes += size_t{8} * (raw(ip[header_bytes + 1]) + 1U);
  }
  if (protocol == IPPROTO_FRAGMENT) return Skipped::fragment;
  return open_transport(datagram, protocol, ip, header_bytes, size);
}

Opened open_ip(const Frame& frame, size_t start, uint32_t interface) {
  if (frame.front.size() <= start) return Skipped::snapped;
  Datagram datagram{.interface = interface};
  const ConstBytes ip = frame.front.subspan(start);
  const unsigned version = raw(ip[0]) >> 4U;
  if (version == 4) return open_ipv4(datagram, ip, frame.size - start);
  if (version == 6) return open_ipv6(datagram, ip, frame.size - start);
  return Skipped::other_traffic;
}

// A link header of `start` bytes that has an EtherType at `type_offset`.
Opened open_typed(const Frame& frame, size_t type_offset, size_t start, uint32_t interface) {
  if (frame.front.size() < start) return Skipped::snapped;
  uint32_t type = load_big<2>(&frame.front[type_offset]);
  for (; is_vlan_tag(type); start += 4) {
    if (frame.front.size() < start + 4) return Skipped::snapped;
    type = load_big<2>(&frame.front[start + 2]);
  }
  if (type == roce_v1_type) return Skipped::roce_v1;
  if (type != ipv4_type && type != ipv6_type) return Skipped::other_traffic;
  return open_ip(frame, start, interface);
}

}  // namespace

Opened open_frame(const Frame& frame) {
  constexpr size_t cooked_bytes = 16;
  constexpr size_t cooked_2_bytes = 20;
  const ConstBytes bytes = frame.front;
  switch (LinkType{frame.link_type}) {
    case LinkType::ethernet: return open_typed(frame, 12, 14, frame.interface);
    case LinkType::cooked:
      if (bytes.size() < cooked_bytes) return Skipped::snapped;
      return open_typed(frame, 14, cooked_bytes, frame.interface << 8 | raw(bytes[1]));
    case LinkType::cooked_2:
      if (bytes.size() < cooked_2_bytes) return Skipped::snapped;
      return open_typed(frame, 0, cooked_2_bytes, load_big<4>(&bytes[4]) << 8 | raw(bytes[10]));
    case LinkType::null:
    case LinkType::loop: return open_ip(frame, 4, frame.interface);
    case LinkType::old_raw:
    case LinkType::raw:
    case LinkType::ipv4:
    case LinkType::ipv6: return open_ip(frame, 0, frame.interface);
    case LinkType::erf:
    case LinkType::infiniband: return Skipped::infiniband;
  }
  return Skipped::link_type;
}

}  // namespace urnic::view
