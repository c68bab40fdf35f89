#include "tools/view/input/batch.hpp"

#include <algorithm>
#include <utility>

#include "base/settings.hpp"
#include "protocol/crc32.hpp"
#include "protocol/icrc.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

constexpr std::array<size_t, 5> mtus{4096, 2048, 1024, 512, 256};
constexpr size_t smallest_packet_bytes = protocol::bth_bytes + protocol::icrc_bytes;
constexpr size_t largest_packet_bytes = 4096 + 64;

uint32_t stored_icrc(ConstBytes packet) {
  uint32_t stored = 0;
  std::memcpy(&stored, packet.last<protocol::icrc_bytes>().data(), sizeof stored);
  return stored;
}

// urnic's own IPv4 header always says "don't fragment", and the ICRC covers that bit. CRC is
// linear, so other flags change it by the CRC of the difference.
uint32_t correction_for_flags(const Datagram& datagram) {
  constexpr size_t flags_offset = 6;
  if (datagram.flow.source.family() == Family::ipv6) return 0;
  const std::array change{datagram.ip_and_udp[flags_offset] ^ std::byte{0x40}};
  if (change[0] == std::byte{0}) return 0;
  const size_t behind =
      datagram.ip_and_udp.size() - flags_offset - 1 + datagram.size - protocol::icrc_bytes;
  namespace polynomial = protocol::polynomial;
  return polynomial::multiply(~protocol::crc32(UINT32_MAX, change),
                              polynomial::power(polynomial::x, 8 * behind));
}

bool is_one_valid_packet(const Datagram& datagram) {
  return (protocol::compute_icrc(datagram.flow, datagram.ip_id, datagram.front) ^
          correction_for_flags(datagram)) == stored_icrc(datagram.front);
}

// Whether a batch with this segment size has a valid header at each captured segment start.
bool has_headers_every(const Datagram& datagram, size_t segment_bytes) {
  const ConstBytes bytes = datagram.front;
  for (size_t at = 0; at + protocol::bth_bytes <= bytes.size(); at += segment_bytes) {
    const bool same_partition = load_big<2>(&bytes[at + 2]) == load_big<2>(&bytes[2]);
    const size_t size = std::min(segment_bytes, datagram.size - at);
    if (!same_partition || !decode(bytes.subspan(at), size)) return false;
  }
  const size_t last = datagram.size % segment_bytes;
  return last == 0 || last >= smallest_packet_bytes;
}

// Returns the size of the first packet, if its headers determine it.
std::optional<size_t> stated_size(const Datagram& datagram) {
  const protocol::Opcode& opcode = protocol::opcode_of(raw(datagram.front[0]));
  if (opcode.role == protocol::Role::undefined) return std::nullopt;
  if (!opcode.has_payload()) return protocol::packet_bytes(opcode, 0);
  if (closes_message(opcode.position)) {
    const std::optional<Decoded> first = decode(datagram.front, datagram.size);
    if (!first || !opcode.has(protocol::Header::reth) || first->step.has(Step::truncated))
      return std::nullopt;
    return protocol::packet_bytes(opcode, first->packet.request.length);
  }
  std::optional<size_t> fitting;
  for (const size_t mtu : mtus) {
    const size_t size = protocol::packet_bytes(opcode, mtu);
    if (size > datagram.size || !has_headers_every(datagram, size)) continue;
    if (datagram.size % size == 0) return size;
    if (!fitting) fitting = size;
  }
  return fitting;
}

size_t segment_bytes_of(const Datagram& datagram) {
  if (const std::optional<size_t> size = stated_size(datagram)) {
    return *size < datagram.size && has_headers_every(datagram, *size) ? *size : datagram.size;
  }
  // Payload can look like a header, so here the first packet's ICRC has to agree.
  const ConstBytes bytes = datagram.front;
  for (size_t size = smallest_packet_bytes;
       size <= largest_packet_bytes && size + protocol::bth_bytes <= bytes.size(); size += 4) {
    if (load_big<2>(&bytes[size + 2]) == load_big<2>(&bytes[2]) &&
        has_headers_every(datagram, size) &&
        protocol::check_icrc(datagram.flow, datagram.ip_id, bytes.first(size))) {
      return size;
    }
  }
  return datagram.size;
}

}  // namespace

void split_batch(const Datagram& datagram, std::vector<Segment>& segments) {
  segments.clear();
  if (datagram.front.size() < protocol::bth_bytes || datagram.size < smallest_packet_bytes ||
      (datagram.is_whole() && is_one_valid_packet(datagram))) {
    segments.push_back({datagram.front, datagram.size});
    return;
  }
  const size_t segment_bytes = segment_bytes_of(datagram);
  for (size_t at = 0; at < datagram.size; at += segment_bytes) {
    const size_t size = std::min(segment_bytes, datagram.size - at);
    const ConstBytes rest = datagram.front.subspan(std::min(at, datagram.front.size()));
    Segment segment{rest.first(std::min(rest.size(), size)), size};
    if (segment.front.size() == size) {
      // A batch no longer shows its packets' IP IDs.
      const auto likely_id = static_cast<uint16_t>(datagram.ip_id + segments.size());
      segment.has_bad_icrc =
          size == datagram.size || !protocol::check_icrc(datagram.flow, likely_id, segment.front);
    }
    segments.push_back(segment);
  }
}

void assume_port(Datagram& datagram, uint16_t port) {
  if (std::exchange(datagram.flow.destination_port, port) != port) datagram.ip_id = 0;
}

std::optional<uint16_t> port_in_icrc(Datagram datagram) {
  if (datagram.front.size() < smallest_packet_bytes || !decode(datagram.front, datagram.size))
    return std::nullopt;
  for (const uint16_t port : {datagram.flow.destination_port, base::roce_udp_port}) {
    assume_port(datagram, port);
    Datagram first = datagram;
    first.size = segment_bytes_of(datagram);
    first.front = first.front.first(std::min(first.front.size(), first.size));
    if (first.is_whole() && is_one_valid_packet(first)) return port;
  }
  return std::nullopt;
}

}  // namespace urnic::view
