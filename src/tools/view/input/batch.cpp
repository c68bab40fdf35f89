#include "tools/view/input/batch.hpp"

#include <algorithm>

#include "base/settings.hpp"
#include "protocol/icrc.hpp"
#include "tools/view/input/icrc_check.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

constexpr std::array<size_t, 5> mtus{4096, 2048, 1024, 512, 256};
constexpr size_t smallest_packet_bytes = protocol::bth_bytes + protocol::icrc_bytes;
constexpr size_t largest_packet_bytes = 4096 + 64;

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

Datagram first_packet_of(Datagram datagram) {
  datagram.size = segment_bytes_of(datagram);
  datagram.front = datagram.front.first(std::min(datagram.front.size(), datagram.size));
  return datagram;
}

bool has_icrc(const Datagram& packet) {
  return packet.is_whole() && packet.size >= smallest_packet_bytes;
}

// A private fabric of urnic's has a port of its own, but its ICRCs cover 4791 and an IPv4 ID of 0.
std::optional<Datagram> as_in_private_fabric(Datagram datagram) {
  if (datagram.flow.destination_port == base::roce_udp_port) return std::nullopt;
  datagram.flow.destination_port = base::roce_udp_port;
  datagram.ip_id = 0;
  const Datagram first = first_packet_of(datagram);
  return has_icrc(first) && has_right_icrc(first) ? std::optional(datagram) : std::nullopt;
}

}  // namespace

void split_batch(Datagram datagram, std::vector<Segment>& segments) {
  segments.assign(1, {datagram.front, datagram.size});
  if (datagram.front.size() < protocol::bth_bytes || datagram.size < smallest_packet_bytes) return;
  if (datagram.is_whole()) segments[0].icrc = has_right_icrc(datagram) ? Icrc::right : Icrc::wrong;
  if (segments[0].icrc == Icrc::right || datagram.framing != Framing::udp) return;

  const std::optional<Datagram> nominal = as_in_private_fabric(datagram);
  if (nominal) datagram = *nominal;
  const size_t segment_bytes = segment_bytes_of(datagram);
  if (segment_bytes == datagram.size) {
    if (nominal) segments[0].icrc = Icrc::right;
    if (segments[0].icrc == Icrc::wrong && port_in_icrc(datagram))
      segments[0].icrc = Icrc::right_for_another_port;
    return;
  }
  segments.clear();
  for (size_t at = 0; at < datagram.size; at += segment_bytes) {
    const size_t size = std::min(segment_bytes, datagram.size - at);
    const ConstBytes rest = datagram.front.subspan(std::min(at, datagram.front.size()));
    Segment segment{rest.first(std::min(rest.size(), size)), size};
    if (segment.front.size() == size) {
      // A batch no longer shows its packets' IP IDs.
      const auto likely_id = static_cast<uint16_t>(datagram.ip_id + segments.size());
      segment.icrc =
          protocol::check_icrc(datagram.flow, likely_id, segment.front) ? Icrc::right : Icrc::wrong;
    }
    segments.push_back(segment);
  }
}

// Random bytes have this form about once in ten billion times.
bool looks_like_roce(const Datagram& datagram) {
  const ConstBytes bth = datagram.front;
  if (bth.size() < protocol::bth_bytes || datagram.size < smallest_packet_bytes) return false;
  if ((raw(bth[1]) & 0x0fU) != 0 || (raw(bth[4]) & 0x3fU) != 0 || (raw(bth[8]) & 0x7fU) != 0)
    return false;
  if (protocol::opcode_of(raw(bth[0])).role == protocol::Role::undefined) return false;
  const Datagram first = first_packet_of(datagram);
  if (!decode(first.front, first.size)) return false;
  const bool is_in_default_partition = (load_big<2>(&bth[2]) & 0x7fff) == 0x7fff;
  if (is_in_default_partition && load_big<3>(&bth[protocol::destination_offset]) != 0) return true;
  return as_in_private_fabric(datagram) || (has_icrc(first) && has_right_icrc(first));
}

}  // namespace urnic::view
