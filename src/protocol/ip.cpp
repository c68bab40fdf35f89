#include "protocol/ip.hpp"

#include "protocol/fields.hpp"

namespace urnic::protocol {
namespace {

constexpr uint8_t ipv4_without_options = 0x45;
constexpr uint16_t do_not_fragment = 0x4000;

// The Internet checksum of `bytes`, added to `sum`.
uint16_t checksum(ConstBytes bytes, uint32_t sum = 0) {
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) sum += load_big<2>(&bytes[at]);
  if (bytes.size() % 2 != 0) sum += uint32_t{raw(bytes.back())} << 8;
  sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(~(sum + (sum >> 16)));
}

uint16_t ipv4_checksum(const std::byte* header) { return checksum({header, ipv4_header_bytes}); }

uint16_t transport_checksum(Family family, uint8_t protocol, ConstBytes ip_packet) {
  // The two addresses end the IP header.
  const size_t start = ip_header_bytes(family);
  const size_t address_bytes = family == Family::ipv4 ? 8 : 32;
  return checksum(ip_packet.subspan(start - address_bytes),
                  static_cast<uint32_t>(protocol + ip_packet.size() - start));
}

size_t write_ip(const Flow& flow, uint8_t protocol, size_t carried_bytes, uint16_t id,
                std::byte* out) {
  FieldWriter fields(out);
  if (flow.destination.family() == Family::ipv6) {
    fields.field<4>(6U << 28 | uint32_t{flow.traffic_class} << 20)
        .field<2>(carried_bytes)
        .field<1>(protocol)
        .field<1>(flow.hop_limit)
        .bytes(flow.source.gid)
        .bytes(flow.destination.gid);
    return ipv6_header_bytes;
  }
  fields.field<1>(ipv4_without_options)
      .field<1>(flow.traffic_class)
      .field<2>(ipv4_header_bytes + carried_bytes)
      .field<2>(id)
      .field<2>(do_not_fragment)
      .field<1>(flow.hop_limit)
      .field<1>(protocol)
      .skip(2)
      .bytes(ConstBytes(flow.source.gid).last<4>())
      .bytes(ConstBytes(flow.destination.gid).last<4>());
  store_big<2>(out + 10, ipv4_checksum(out));
  return ipv4_header_bytes;
}

}  // namespace

void set_udp_checksum(Family family, Bytes ip_packet) {
  const uint16_t sum = transport_checksum(family, IPPROTO_UDP, ip_packet);
  store_big<2>(&ip_packet[ip_header_bytes(family) + 6], sum != 0 ? sum : 0xffff);
}

void write_tcp_packet(const Flow& flow, const TcpHeader& header, ConstBytes payload, Bytes out) {
  constexpr uint32_t widest_window_scale = 0x0103030e;
  const size_t ip_bytes =
      write_ip(flow, IPPROTO_TCP, header.size() + payload.size(), 0, out.data());
  FieldWriter fields(&out[ip_bytes]);
  fields.field<2>(flow.source_port)
      .field<2>(flow.destination_port)
      .field<4>(header.sequence)
      .field<4>(header.acknowledged)
      .field<1>(header.size() / 4 << 4)
      .field<1>(header.flags)
      .field<2>(UINT16_MAX)
      .skip(4);
  if ((header.flags & tcp_syn) != 0) fields.field<4>(widest_window_scale);
  fields.bytes(payload);
  store_big<2>(&out[ip_bytes + 16],
               transport_checksum(flow.destination.family(), IPPROTO_TCP, out));
}

size_t write_ip_and_udp(const Flow& flow, size_t payload_bytes, uint16_t id, std::byte* out) {
  const size_t ip_bytes = write_ip(flow, IPPROTO_UDP, udp_header_bytes + payload_bytes, id, out);
  FieldWriter(out + ip_bytes)
      .field<2>(flow.source_port)
      .field<2>(flow.destination_port)
      .field<2>(udp_header_bytes + payload_bytes)
      .skip(2);
  return ip_bytes + udp_header_bytes;
}

RouteHeader route_header(const Flow& flow, size_t payload_bytes) {
  RouteHeader header{};
  const size_t start = header.size() - ip_header_bytes(flow.destination.family());
  write_ip(flow, IPPROTO_UDP, udp_header_bytes + payload_bytes, 0, &header[start]);
  return header;
}

std::optional<Flow> parse_route_header(const RouteHeader& header) {
  // Hardware leaves undefined bytes before an IPv4 header, so the IPv4 checksum is tested first.
  const std::byte* ipv4 = &header[header.size() - ipv4_header_bytes];
  if (raw(ipv4[0]) == ipv4_without_options && ipv4_checksum(ipv4) == 0) {
    return Flow{.source = Address::from_ipv4(ipv4 + 12),
                .destination = Address::from_ipv4(ipv4 + 16),
                .traffic_class = raw(ipv4[1])};
  }
  const uint32_t first_word = load_big<4>(header.data());
  if (first_word >> 28 != 6) return std::nullopt;
  return Flow{.source = Address::from_gid(&header[8]),
              .destination = Address::from_gid(&header[24]),
              .traffic_class = static_cast<uint8_t>(first_word >> 20)};
}

}  // namespace urnic::protocol
