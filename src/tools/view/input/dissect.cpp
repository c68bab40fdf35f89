// The link layers.
#include "tools/view/input/layers.hpp"

namespace urnic::view {
namespace {

enum class LinkType : uint32_t {
  null = 0,
  ethernet = 1,
  old_raw = 12,
  raw = 101,
  loop = 108,
  cooked = 113,
  erf = erf_link_type,
  ipv4 = 228,
  ipv6 = 229,
  infiniband = 247,
  cooked_2 = 276,
};

constexpr uint32_t ipv4_type = 0x0800;
constexpr uint32_t ipv6_type = 0x86dd;
constexpr uint32_t mac_control_type = 0x8808;
constexpr uint32_t roce_v1_type = 0x8915;

constexpr size_t lrh_bytes = 8;
constexpr size_t grh_bytes = 40;
constexpr std::byte bth_follows{0x1b};

bool is_vlan_tag(uint32_t type) { return type == 0x8100 || type == 0x88a8 || type == 0x9100; }

Dissected dissect_mac_control(ConstBytes bytes) {
  constexpr uint32_t pause_all = 0x0001;
  constexpr uint32_t pause_by_priority = 0x0101;
  constexpr size_t priorities = 8;
  if (bytes.size() < 4 + 2 * priorities) return Skipped::truncated;
  const uint32_t opcode = load_big<2>(bytes.data());
  if (opcode == pause_all)
    return Pause{load_big<2>(&bytes[2]) != 0 ? uint8_t{UINT8_MAX} : uint8_t{0}};
  if (opcode != pause_by_priority) return Skipped::other_traffic;
  unsigned timed = 0;
  for (size_t priority = 0; priority < priorities; ++priority) {
    if (load_big<2>(&bytes[4 + 2 * priority]) != 0) timed |= 1U << priority;
  }
  return Pause{static_cast<uint8_t>(timed & raw(bytes[3]))};
}

// `size` counts from the BTH to the ICRC.
Datagram behind_routing(Framing framing, const Layer& packet, size_t routing_bytes, size_t size) {
  const ConstBytes rest = packet.front.subspan(routing_bytes);
  return {.framing = framing,
          .routing = packet.front.first(routing_bytes),
          .front = rest.first(std::min(rest.size(), size)),
          .size = size,
          .interface = packet.interface};
}

Dissected dissect_roce_v1(const Layer& packet) {
  const ConstBytes grh = packet.front;
  if (grh.size() < grh_bytes) return Skipped::truncated;
  if (grh[6] != bth_follows) return Skipped::malformed;
  Datagram datagram = behind_routing(Framing::roce_v1, packet, grh_bytes, load_big<2>(&grh[4]));
  datagram.flow = {Address::from_gid(&grh[8]), Address::from_gid(&grh[24])};
  return datagram;
}

Dissected dissect_infiniband(const Layer& packet) {
  constexpr unsigned local_transport = 2;
  const ConstBytes lrh = packet.front;
  if (lrh.size() < lrh_bytes) return Skipped::truncated;
  const unsigned next_header = raw(lrh[1]) & 3U;
  if (next_header < local_transport) return Skipped::other_traffic;
  const size_t routing_bytes = lrh_bytes + (next_header == local_transport ? 0 : grh_bytes);
  const size_t size = size_t{4} * (load_big<2>(&lrh[4]) & 0x7ff);
  if (size < routing_bytes) return Skipped::malformed;
  if (lrh.size() < routing_bytes) return Skipped::truncated;
  Datagram datagram =
      behind_routing(Framing::infiniband, packet, routing_bytes, size - routing_bytes);
  datagram.flow.destination_port = static_cast<uint16_t>(load_big<2>(&lrh[2]));
  datagram.flow.source_port = static_cast<uint16_t>(load_big<2>(&lrh[6]));
  return datagram;
}

// Endace's record format, which ibdump writes too.
Dissected dissect_erf(Layer record) {
  constexpr size_t extension_bytes = 8;
  constexpr unsigned more_headers = 0x80;
  const ConstBytes header = record.front;
  if (header.size() < erf_header_bytes) return Skipped::truncated;
  record.interface = record.interface << 8 | (raw(header[9]) & 3U);
  record = record.after(erf_header_bytes);
  for (unsigned last = raw(header[8]); (last & more_headers) != 0;
       record = record.after(extension_bytes)) {
    if (record.front.empty()) return Skipped::truncated;
    last = raw(record.front[0]);
  }
  switch (raw(header[8]) & ~more_headers) {
    case 2:
    case 11:
    case 16:
    case 20: return dissect_ethernet(record.after(2));
    case 21: return dissect_infiniband(record);
    case 22:
    case 23: return dissect_ip(record);
    case 25: return Skipped::link_control;
    default: return Skipped::other_traffic;
  }
}

}  // namespace

Dissected dissect_ether_type(uint32_t ether_type, Layer payload) {
  for (; is_vlan_tag(ether_type); payload = payload.after(4)) {
    if (payload.front.size() < 4) return Skipped::truncated;
    ether_type = load_big<2>(&payload.front[2]);
  }
  if (ether_type == roce_v1_type) return dissect_roce_v1(payload);
  if (ether_type == mac_control_type) return dissect_mac_control(payload.front);
  if (ether_type == ipv4_type || ether_type == ipv6_type) return dissect_ip(payload);
  return Skipped::other_traffic;
}

Dissected dissect_ethernet(const Layer& frame) {
  constexpr size_t header_bytes = 14;
  if (frame.front.size() < header_bytes) return Skipped::truncated;
  return dissect_ether_type(load_big<2>(&frame.front[12]), frame.after(header_bytes));
}

Dissected dissect_frame(const Frame& frame) {
  constexpr size_t cooked_bytes = 16;
  constexpr size_t cooked_2_bytes = 20;
  const ConstBytes bytes = frame.front;
  Layer whole{bytes, frame.size, frame.interface};
  switch (LinkType{frame.link_type}) {
    case LinkType::ethernet: return dissect_ethernet(whole);
    case LinkType::cooked:
      if (bytes.size() < cooked_bytes) return Skipped::truncated;
      whole.interface = frame.interface << 8 | raw(bytes[1]);
      return dissect_ether_type(load_big<2>(&bytes[14]), whole.after(cooked_bytes));
    case LinkType::cooked_2:
      if (bytes.size() < cooked_2_bytes) return Skipped::truncated;
      whole.interface = load_big<4>(&bytes[4]) << 8 | raw(bytes[10]);
      return dissect_ether_type(load_big<2>(bytes.data()), whole.after(cooked_2_bytes));
    case LinkType::null:
    case LinkType::loop: return dissect_ip(whole.after(4));
    case LinkType::old_raw:
    case LinkType::raw:
    case LinkType::ipv4:
    case LinkType::ipv6: return dissect_ip(whole);
    case LinkType::erf: return dissect_erf(whole);
    case LinkType::infiniband: return dissect_infiniband(whole);
  }
  return Skipped::link_type;
}

}  // namespace urnic::view
