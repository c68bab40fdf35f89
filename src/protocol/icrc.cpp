#include "protocol/icrc.hpp"

#include "protocol/crc32.hpp"
#include "protocol/fields.hpp"
#include "protocol/opcode.hpp"

namespace urnic::protocol {
namespace {

constexpr size_t ipv4_id_offset = 4;
constexpr size_t congestion_bits_offset = 4;
constexpr uint64_t ones = UINT64_MAX;

// Eight bytes of ones stand for the absent link header. The first four cancel the CRC's initial
// value, so a CRC that starts from zero can skip them.
constexpr size_t link_header_bytes = 4;
constexpr uint32_t crc_from_zero = UINT32_MAX;

// Fields that routers may change count as ones.
void write_invariant_headers(const Flow& flow, size_t packet_bytes, std::byte* out) {
  const size_t udp_bytes = udp_header_bytes + packet_bytes;
  FieldWriter fields(out);
  fields.field<link_header_bytes>(ones);
  if (flow.destination.family() == Family::ipv4) {
    fields.field<2>(0x45ff).field<2>(ipv4_header_bytes + udp_bytes);
    fields.field<2>(0).field<2>(0x4000);  // The ID, and Don't Fragment.
    fields.field<1>(ones).field<1>(IPPROTO_UDP).field<2>(ones);
    fields.bytes(ConstBytes(flow.source.gid).last<4>());
    fields.bytes(ConstBytes(flow.destination.gid).last<4>());
  } else {
    fields.field<4>(0x6fffffff).field<2>(udp_bytes).field<1>(IPPROTO_UDP).field<1>(ones);
    fields.bytes(flow.source.gid).bytes(flow.destination.gid);
  }
  fields.field<2>(flow.source_port).field<2>(flow.destination_port);
  fields.field<2>(udp_bytes).field<2>(ones);
}

// How each value of the ID's first and second byte changes the CRC of the headers.
constexpr auto id_changes = [] {
  std::array<std::array<uint32_t, 256>, 2> changes{};
  for (size_t byte = 0; byte < changes.size(); ++byte) {
    const size_t distance = ipv4_header_bytes + udp_header_bytes - ipv4_id_offset - byte;
    const uint32_t factor = polynomial::power(polynomial::x, 8 * distance);
    for (uint32_t value = 0; value < 256; ++value)
      changes[byte][value] = polynomial::multiply(value, factor);
  }
  return changes;
}();

// Entry n shifts a CRC back by 2 to the n bytes.
constexpr auto rewind_factors = [] {
  std::array<uint32_t, 17> factors{};
  for (size_t bit = 0; bit < factors.size(); ++bit) {
    factors[bit] = polynomial::power(polynomial::inverse_of_x, 8ULL << bit);
  }
  return factors;
}();

// The change to the 32 bits, `distance` bytes before the end, that changes the CRC by `residue`.
uint32_t solve_for_change(uint32_t residue, size_t distance) {
  for (size_t bit = 0; bit < rewind_factors.size(); ++bit) {
    if ((distance >> bit & 1) != 0) residue = polynomial::multiply(residue, rewind_factors[bit]);
  }
  return residue;
}

}  // namespace

void FlowIcrc::set_flow(const Flow& flow) {
  if (flow == flow_) return;
  flow_ = flow;
  packet_bytes_ = 0;
}

void FlowIcrc::set_length(size_t packet_bytes) {
  const Family family = flow_.destination.family();
  std::array<std::byte, link_header_bytes + ipv6_header_bytes + udp_header_bytes> room;
  write_invariant_headers(flow_, packet_bytes, room.data());
  const size_t size = link_header_bytes + ip_header_bytes(family) + udp_header_bytes;
  header_crc_ = crc32(crc_from_zero, Bytes(room).first(size));
  id_mask_ = family == Family::ipv4 ? UINT16_MAX : 0;
  packet_bytes_ = packet_bytes;
}

// The CRC up to the packet's first `size` bytes.
uint32_t FlowIcrc::compute_front(uint16_t ip_id, ConstBytes packet, size_t size) {
  assert(packet.size() >= bth_bytes + icrc_bytes);
  if (packet.size() != packet_bytes_) set_length(packet.size());
  const unsigned id = ip_id & id_mask_;
  return crc32_with_ones(header_crc_ ^ id_changes[0][id >> 8] ^ id_changes[1][id & 0xff],
                         packet.first(size), uint64_t{0xff} << 8 * congestion_bits_offset);
}

uint32_t FlowIcrc::compute(uint16_t ip_id, ConstBytes packet) {
  return compute_front(ip_id, packet, packet.size() - icrc_bytes);
}

void FlowIcrc::write_from_remainder(uint16_t ip_id, Bytes packet) {
  const size_t header_bytes = opcode_of(raw(packet[0])).header_bytes;
  uint32_t remainder = 0;
  std::memcpy(&remainder, packet.last<icrc_bytes>().data(), icrc_bytes);
  const uint32_t icrc = FoldedBytes::append(compute_front(ip_id, packet, header_bytes), remainder,
                                            packet.size() - header_bytes - icrc_bytes);
  copy_bytes(packet.last<icrc_bytes>().data(), bytes_of(icrc));
}

void FlowIcrc::write(uint16_t ip_id, Bytes packet) {
  copy_bytes(packet.last<icrc_bytes>().data(), bytes_of(compute(ip_id, packet)));
}

void flip_bit(const Flow& flow, uint32_t wanted, Bytes packet) {
  for (size_t bit = wanted;; ++bit) {
    std::byte& target = packet[bit / 8 % packet.size()];
    const auto mask = static_cast<std::byte>(1U << bit % 8);
    target ^= mask;
    if (!check_icrc(flow, 0, packet)) return;
    target ^= mask;
  }
}

std::optional<uint16_t> FlowIcrc::solve_for_id(uint16_t likely_id, uint32_t residue) const {
  if (id_mask_ == 0) return std::nullopt;

  const size_t distance =
      ipv4_header_bytes - ipv4_id_offset + udp_header_bytes + packet_bytes_ - icrc_bytes;
  const uint32_t change = solve_for_change(residue, distance);
  if (change > UINT16_MAX) return std::nullopt;
  return likely_id ^ __builtin_bswap16(static_cast<uint16_t>(change));
}

}  // namespace urnic::protocol
