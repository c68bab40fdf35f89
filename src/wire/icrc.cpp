#include "wire/icrc.hpp"

#include "wire/crc32.hpp"
#include "wire/opcode.hpp"

namespace urnic::wire {
namespace {

constexpr size_t absent_link_header_bytes = 8;
constexpr size_t ipv4_id_offset = 4;

// Fields that routers may change count as ones.
void mask_variant_fields(Family family, std::byte* ip) {
  if (family == Family::ipv4) {
    store_big<1>(ip + 1, 0xff);
    store_big<1>(ip + 8, 0xff);
    store_big<2>(ip + 10, 0xffff);
  } else {
    store_big<4>(ip, 0x6fffffff);
    store_big<1>(ip + 7, 0xff);
  }
  std::byte* udp = ip + ip_header_bytes(family);
  store_big<2>(udp + 6, 0xffff);
  store_big<1>(udp + udp_header_bytes + 4, 0xff);
}

// Entry n takes a CRC back by 2 to the n bytes.
constexpr auto rewind_factors = [] {
  std::array<uint32_t, 17> factors{};
  for (size_t bit = 0; bit < factors.size(); ++bit) {
    factors[bit] = polynomial::power(polynomial::inverse_of_x, 8ULL << bit);
  }
  return factors;
}();

// The change to the 32 bits, `distance` bytes before the end, that changes the CRC by `residue`.
uint32_t cause_of(uint32_t residue, size_t distance) {
  for (size_t bit = 0; bit < rewind_factors.size(); ++bit) {
    if ((distance >> bit & 1) != 0) residue = polynomial::multiply(residue, rewind_factors[bit]);
  }
  return residue;
}

}  // namespace

uint32_t compute_icrc(const Flow& flow, uint16_t ip_id, ConstBytes packet) {
  // A short packet fits here whole, and takes one pass.
  alignas(cache_line_bytes) std::array<std::byte, 192> front;
  store_big<absent_link_header_bytes>(front.data(), UINT64_MAX);
  std::byte* ip = &front[absent_link_header_bytes];
  const size_t used = absent_link_header_bytes + write_ip_and_udp(flow, packet.size(), ip_id, ip);

  const ConstBytes covered = packet.first(packet.size() - icrc_bytes);
  const size_t copied = covered.size() <= front.size() - used ? covered.size() : bth_bytes;
  copy_bytes(&front[used], covered.first(copied));
  mask_variant_fields(flow.destination.family(), ip);
  return crc32(crc32(0, ConstBytes(front).first(used + copied)), covered.subspan(copied));
}

void seal(const Flow& flow, uint16_t ip_id, Bytes packet) {
  copy_bytes(packet.last<icrc_bytes>().data(), bytes_of(compute_icrc(flow, ip_id, packet)));
}

void damage(const Flow& flow, uint32_t wanted, Bytes packet) {
  for (size_t bit = wanted;; ++bit) {
    std::byte& victim = packet[bit / 8 % packet.size()];
    const auto mask = static_cast<std::byte>(1U << bit % 8);
    victim ^= mask;
    if (!check_icrc(flow, 0, packet)) return;
    victim ^= mask;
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
  const uint32_t change = cause_of(residue, distance);
  if (change > UINT16_MAX) return std::nullopt;
  return likely_id ^ __builtin_bswap16(static_cast<uint16_t>(change));
}

}  // namespace urnic::wire
