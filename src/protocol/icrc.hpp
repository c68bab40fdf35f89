// The invariant CRC at the end of each RoCEv2 packet.
//
// It covers the IPv4 ID, which a UDP socket neither sets nor shows. A sender knows the IDs that the
// kernel will choose. A receiver guesses, and if that fails solves for the ID, since CRC is linear.
#pragma once

#include <optional>

#include "protocol/ip.hpp"

namespace urnic::protocol {

// The ICRCs of one flow's packets. It keeps the CRC of the IP and UDP headers for the latest
// length. A packet runs from the BTH to the ICRC.
class FlowIcrc {
 public:
  FlowIcrc() = default;
  explicit FlowIcrc(const Flow& flow) : flow_(flow) {}

  void set_flow(const Flow& flow);
  // The ICRC's own bytes are ignored.
  uint32_t compute(uint16_t ip_id, ConstBytes packet);
  void write(uint16_t ip_id, Bytes packet);
  // For a packet with a whole MTU of payload, whose FoldedBytes::remainder() is in the ICRC's
  // place.
  void write_from_remainder(uint16_t ip_id, Bytes packet);
  // Returns the IPv4 ID under which the ICRC is right (`likely_id` on IPv6), or nothing.
  [[gnu::always_inline]] std::optional<uint16_t> check(uint16_t likely_id, ConstBytes packet) {
    uint32_t stored = 0;
    std::memcpy(&stored, packet.last<sizeof stored>().data(), sizeof stored);
    const uint32_t residue = stored ^ compute(likely_id, packet);
    if (residue == 0) return likely_id;
    return solve_for_id(likely_id, residue);
  }

 private:
  [[gnu::noinline]] std::optional<uint16_t> solve_for_id(uint16_t likely_id,
                                                         uint32_t residue) const;
  uint32_t compute_front(uint16_t ip_id, ConstBytes packet, size_t size);
  [[gnu::noinline]] void set_length(size_t packet_bytes);

  Flow flow_;
  size_t packet_bytes_ = 0;
  uint32_t header_crc_ = 0;  // With the ID 0.
  uint16_t id_mask_ = 0;     // IPv6 has no ID.
};

// The same for a single packet.
inline uint32_t compute_icrc(const Flow& flow, uint16_t ip_id, ConstBytes packet) {
  return FlowIcrc(flow).compute(ip_id, packet);
}
inline void write_icrc(const Flow& flow, uint16_t ip_id, Bytes packet) {
  FlowIcrc(flow).write(ip_id, packet);
}
inline std::optional<uint16_t> check_icrc(const Flow& flow, uint16_t likely_id, ConstBytes packet) {
  return FlowIcrc(flow).check(likely_id, packet);
}

// Flips bit `wanted` of a packet that has its ICRC, or the next bit that makes check_icrc() fail.
void flip_bit(const Flow& flow, uint32_t wanted, Bytes packet);

}  // namespace urnic::protocol
