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
// value, so a CRC that starts from zero can skip them, and take any number of zeroes instead.
constexpr size_t link_header_bytes = 4;
constexpr uint32_t crc_from_zero = UINT32_MAX;

// Fields that routers may change count as ones.
void write_invariant_headers(const Flow& flow, uint16_t ip_id, size_t packet_bytes,
                             std::byte* out) {
  const size_t udp_bytes = udp_header_bytes + packet_bytes;
  FieldWriter fields(out);
  fields.field<link_header_bytes>(ones);
  if (flow.destination.family() == Family::ipv4) {
    fields.field<2>(0x45ff).field<2>(ipv4_header_bytes + udp_bytes);
    fields.field<2>(ip_id).field<2>(0x4000);  // Don't Fragment.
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

uint32_t compute_icrc(const Flow& flow, uint16_t ip_id, ConstBytes packet) {
  assert(packet.size() >= bth_bytes + icrc_bytes);
  // `front` holds the pseudo-header, the BTH and enough more to leave whole CRC blocks on both
  // sides.
  const ConstBytes covered = packet.first(packet.size() - icrc_bytes);
  const size_t copied = bth_bytes + (covered.size() - bth_bytes) % crc32_block_bytes;
  const size_t header_bytes =
      link_header_bytes + ip_header_bytes(flow.destination.family()) + udp_header_bytes;
  alignas(crc32_block_bytes) std::array<std::byte, 5 * crc32_block_bytes> room{};
  const Bytes front = Bytes(room).last(round_up(header_bytes + copied, crc32_block_bytes));
  std::byte* bth = front.last(copied).data();
  write_invariant_headers(flow, ip_id, packet.size(), bth - header_bytes);
  copy_bytes(bth, covered.first(copied));
  store_big<1>(bth + congestion_bits_offset, ones);
  return crc32(crc32(crc_from_zero, front), covered.subspan(copied));
}

void write_icrc(const Flow& flow, uint16_t ip_id, Bytes packet) {
  copy_bytes(packet.last<icrc_bytes>().data(), bytes_of(compute_icrc(flow, ip_id, packet)));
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

std::optional<uint16_t> check_icrc(const Flow& flow, uint16_t likely_id, ConstBytes packet) {
  uint32_t stored = 0;
  std::memcpy(&stored, packet.last<icrc_bytes>().data(), icrc_bytes);
  const uint32_t residue = stored ^ compute_icrc(flow, likely_id, packet);
  if (residue == 0) return likely_id;
  if (flow.destination.family() == Family::ipv6) return std::nullopt;

  const size_t distance =
      ipv4_header_bytes - ipv4_id_offset + udp_header_bytes + packet.size() - icrc_bytes;
  const uint32_t change = solve_for_change(residue, distance);
  if (change > UINT16_MAX) return std::nullopt;
  return likely_id ^ __builtin_bswap16(static_cast<uint16_t>(change));
}

}  // namespace urnic::protocol
