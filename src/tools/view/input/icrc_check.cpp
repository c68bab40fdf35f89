#include "tools/view/input/icrc_check.hpp"

#include <algorithm>

#include "protocol/crc32.hpp"
#include "protocol/icrc.hpp"

namespace urnic::view {
namespace {

namespace polynomial = protocol::polynomial;

constexpr size_t lrh_bytes = 8;
constexpr size_t grh_bytes = 40;

// urnic's own IPv4 header always says "don't fragment", and the ICRC covers that bit. CRC is
// linear, so other flags change it by the CRC of the difference.
uint32_t correction_for_flags(const Datagram& datagram) {
  constexpr size_t flags_offset = 6;
  if (datagram.flow.source.family() == Family::ipv6) return 0;
  const std::array change{datagram.routing[flags_offset] ^ std::byte{0x40}};
  if (change[0] == std::byte{0}) return 0;
  const size_t behind =
      datagram.routing.size() - flags_offset - 1 + datagram.size - protocol::icrc_bytes;
  return polynomial::multiply(~protocol::crc32(UINT32_MAX, change),
                              polynomial::power(polynomial::x, 8 * behind));
}

// What switches and routers may change counts as ones. With a GRH that includes the whole LRH.
uint32_t icrc_without_ip(const Datagram& datagram) {
  constexpr std::byte ones{0xff};
  std::array<std::byte, lrh_bytes + grh_bytes + protocol::bth_bytes> headers;
  const bool has_grh = datagram.routing.size() >= grh_bytes;
  const size_t bth = has_grh ? lrh_bytes + grh_bytes : lrh_bytes;
  copy_bytes(&headers[bth - datagram.routing.size()], datagram.routing);
  copy_bytes(&headers[bth], datagram.front.first(protocol::bth_bytes));
  headers[bth + 4] = ones;
  if (has_grh) {
    std::fill_n(headers.begin(), lrh_bytes, ones);
    headers[lrh_bytes] |= std::byte{0x0f};
    for (const size_t variant : {1, 2, 3, 7}) headers[lrh_bytes + variant] = ones;
  } else {
    headers[0] |= std::byte{0xf0};
  }
  return protocol::crc32(
      protocol::crc32(0, ConstBytes(headers).first(bth + protocol::bth_bytes)),
      datagram.front.subspan(protocol::bth_bytes,
                             datagram.size - protocol::bth_bytes - protocol::icrc_bytes));
}

// It is 0 if the ICRC is right.
uint32_t residue_of(const Datagram& datagram) {
  uint32_t stored = 0;
  std::memcpy(&stored, datagram.front.last<protocol::icrc_bytes>().data(), sizeof stored);
  if (datagram.framing != Framing::udp) return stored ^ icrc_without_ip(datagram);
  return stored ^ protocol::compute_icrc(datagram.flow, datagram.ip_id, datagram.front) ^
         correction_for_flags(datagram);
}

}  // namespace

bool has_right_icrc(const Datagram& datagram) { return residue_of(datagram) == 0; }

// The residue, shifted back to the port, is the change there. Other damage passes once in 65,536.
std::optional<uint16_t> port_in_icrc(const Datagram& datagram) {
  constexpr size_t port_offset = 2;
  if (datagram.framing != Framing::udp) return std::nullopt;
  const size_t distance =
      protocol::udp_header_bytes - port_offset + datagram.size - protocol::icrc_bytes;
  const uint32_t change = polynomial::multiply(
      residue_of(datagram), polynomial::power(polynomial::inverse_of_x, 8 * distance));
  if (change > UINT16_MAX) return std::nullopt;
  return datagram.flow.destination_port ^ __builtin_bswap16(static_cast<uint16_t>(change));
}

}  // namespace urnic::view
