// IP, and what it carries: UDP, TCP and tunnels.
#include "base/settings.hpp"
#include "tools/view/input/layers.hpp"

namespace urnic::view {
namespace {

constexpr uint8_t max_tunnels = 4;

constexpr uint16_t vxlan_port = 4789;
constexpr uint16_t linux_vxlan_port = 8472;
constexpr uint16_t geneve_port = 6081;

constexpr uint32_t bridged_ethernet = 0x6558;
constexpr uint32_t erspan_1_or_2 = 0x88be;
constexpr uint32_t erspan_3 = 0x22eb;
constexpr uint32_t spectrum_mirror = 0x8949;

void read_ports(ConstBytes tcp_or_udp, protocol::Flow& flow) {
  flow.source_port = static_cast<uint16_t>(load_big<2>(tcp_or_udp.data()));
  flow.destination_port = static_cast<uint16_t>(load_big<2>(&tcp_or_udp[2]));
}

Dissected dissect_tcp(Datagram& outer, const Layer& segment) {
  constexpr size_t least_header_bytes = 20;
  const ConstBytes tcp = segment.front;
  if (segment.size < least_header_bytes) return Skipped::other_traffic;
  if (tcp.size() < least_header_bytes) return Skipped::truncated_tcp;
  const size_t header_bytes = size_t{4} * (raw(tcp[12]) >> 4U);
  if (header_bytes < least_header_bytes || header_bytes > segment.size)
    return Skipped::other_traffic;
  read_ports(tcp, outer.flow);
  return TcpSegment{.flow = outer.flow,
                    .sequence = load_big<4>(&tcp[4]),
                    .flags = raw(tcp[13]),
                    .front = segment.after(header_bytes).front,
                    .size = segment.size - header_bytes,
                    .interface = outer.interface,
                    .fingerprint = uint32_t{outer.ip_id} << 16 | load_big<2>(&tcp[16])};
}

Dissected dissect_erspan_3(const Layer& packet) {
  constexpr size_t header_bytes = 12;
  constexpr size_t platform_header_bytes = 8;
  constexpr unsigned ip_frame_type = 2;
  if (packet.front.size() < header_bytes) return Skipped::truncated;
  const uint32_t flags = load_big<2>(&packet.front[10]);
  const Layer inner = packet.after(header_bytes + ((flags & 1) != 0 ? platform_header_bytes : 0));
  return (flags >> 10 & 0x1f) == ip_frame_type ? dissect_ip(inner) : dissect_ethernet(inner);
}

// Some of these switches put a header of their own before the frame, and some do not.
Dissected dissect_spectrum_mirror(const Layer& packet) {
  constexpr size_t header_bytes = 22;
  const Dissected plain = dissect_ethernet(packet);
  return std::holds_alternative<Skipped>(plain) ? dissect_ethernet(packet.after(header_bytes))
                                                : plain;
}

Dissected dissect_gre(const Layer& packet) {
  constexpr uint32_t has_checksum = 0x8000;
  constexpr uint32_t has_key = 0x2000;
  constexpr uint32_t has_sequence = 0x1000;
  constexpr size_t erspan_2_bytes = 8;
  if (packet.front.size() < 4) return Skipped::truncated;
  const uint32_t flags = load_big<2>(packet.front.data());
  const uint32_t type = load_big<2>(&packet.front[2]);
  const Layer inner =
      packet.after(4 + 4 * std::popcount(flags & (has_checksum | has_key | has_sequence)));
  switch (type) {
    case bridged_ethernet: return dissect_ethernet(inner);
    // Type I has neither sequence numbers nor a header.
    case erspan_1_or_2:
      return dissect_ethernet(inner.after((flags & has_sequence) != 0 ? erspan_2_bytes : 0));
    case erspan_3: return dissect_erspan_3(inner);
    case spectrum_mirror: return dissect_spectrum_mirror(inner);
    case 0x0800:
    case 0x86dd: return dissect_ip(inner);
    default: return Skipped::tunnel;
  }
}

Dissected dissect_geneve(const Layer& packet) {
  constexpr size_t header_bytes = 8;
  if (packet.front.size() < header_bytes) return Skipped::truncated;
  const uint32_t type = load_big<2>(&packet.front[2]);
  const Layer inner = packet.after(header_bytes + size_t{4} * (raw(packet.front[0]) & 0x3fU));
  return type == bridged_ethernet ? dissect_ethernet(inner) : dissect_ether_type(type, inner);
}

Layer in_tunnel(Layer payload) {
  ++payload.tunnels;
  return payload;
}

// The first fragment of a tunnel's packet is a frame that has been cut.
Dissected dissect_udp(Datagram& datagram, const Layer& packet, size_t header_bytes,
                      bool is_fragment) {
  constexpr size_t vxlan_bytes = 8;
  const Layer udp = packet.after(header_bytes);
  if (udp.front.size() < protocol::udp_header_bytes) return Skipped::truncated;
  read_ports(udp.front, datagram.flow);
  const uint16_t port = datagram.flow.destination_port;
  const Layer payload = udp.after(protocol::udp_header_bytes);
  if (port == vxlan_port || port == linux_vxlan_port || port == geneve_port) {
    const Dissected inner = port == geneve_port
                                ? dissect_geneve(in_tunnel(payload))
                                : dissect_ethernet(in_tunnel(payload.after(vxlan_bytes)));
    // A capture that rewrites RoCE's port at random hits these too.
    if (!std::holds_alternative<Skipped>(inner)) return inner;
  }
  if (is_fragment) return Skipped::fragment;

  // The length is 0 in a batch of more than 64 KiB.
  const size_t stated = load_big<2>(&udp.front[4]);
  if (stated > udp.size)
    return port == base::roce_udp_port ? Skipped::malformed : Skipped::other_traffic;
  datagram.size =
      stated >= protocol::udp_header_bytes ? stated - protocol::udp_header_bytes : payload.size;
  datagram.routing = packet.front.first(header_bytes + protocol::udp_header_bytes);
  datagram.front = payload.front.first(std::min(payload.front.size(), datagram.size));
  return datagram;
}

// `stated` is the IP length, which holds even if the file gives a cut frame as whole. It is 0 if
// offload made the packet too long for that field.
Dissected dissect_transport(Datagram& datagram, unsigned protocol, Layer packet, size_t stated,
                            size_t header_bytes, bool is_fragment) {
  if (stated != 0) packet.size = stated;
  packet.front = packet.front.first(std::min(packet.front.size(), packet.size));
  const Layer payload = packet.after(header_bytes);
  switch (protocol) {
    case IPPROTO_UDP: return dissect_udp(datagram, packet, header_bytes, is_fragment);
    case IPPROTO_TCP: return is_fragment ? Skipped::fragment : dissect_tcp(datagram, payload);
    case IPPROTO_GRE: return dissect_gre(in_tunnel(payload));
    case IPPROTO_IPIP:
    case IPPROTO_IPV6: return dissect_ip(in_tunnel(payload));
    default: return Skipped::other_traffic;
  }
}

Dissected dissect_ipv4(Datagram& datagram, const Layer& packet) {
  constexpr uint32_t more_fragments = 0x2000;
  const ConstBytes ip = packet.front;
  if (ip.size() < protocol::ipv4_header_bytes) return Skipped::truncated;
  const size_t header_bytes = size_t{4} * (raw(ip[0]) & 0xfU);
  if (header_bytes < protocol::ipv4_header_bytes) return Skipped::other_traffic;
  const uint32_t fragment = load_big<2>(&ip[6]);
  if ((fragment & (more_fragments - 1)) != 0) return Skipped::fragment;
  datagram.flow = {.source = Address::from_ipv4(&ip[12]),
                   .destination = Address::from_ipv4(&ip[16]),
                   .traffic_class = raw(ip[1])};
  datagram.ip_id = static_cast<uint16_t>(load_big<2>(&ip[4]));
  return dissect_transport(datagram, raw(ip[9]), packet, load_big<2>(&ip[2]), header_bytes,
                           (fragment & more_fragments) != 0);
}

Dissected dissect_ipv6(Datagram& datagram, const Layer& packet) {
  const ConstBytes ip = packet.front;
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
  const size_t payload_bytes = load_big<2>(&ip[4]);
  return dissect_transport(datagram, protocol, packet,
                           payload_bytes == 0 ? 0 : payload_bytes + protocol::ipv6_header_bytes,
                           header_bytes, false);
}

}  // namespace

Dissected dissect_ip(const Layer& packet) {
  if (packet.tunnels > max_tunnels) return Skipped::tunnel;
  if (packet.front.empty()) return Skipped::truncated;
  Datagram datagram{.interface = packet.interface};
  const unsigned version = raw(packet.front[0]) >> 4U;
  if (version == 4) return dissect_ipv4(datagram, packet);
  if (version == 6) return dissect_ipv6(datagram, packet);
  return Skipped::other_traffic;
}

}  // namespace urnic::view
