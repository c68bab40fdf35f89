// The invariant CRC at the end of each RoCEv2 packet.
//
// It covers the IPv4 ID, which a UDP socket neither sets nor shows. A sender knows the IDs that the
// kernel will choose. A receiver guesses, and if that fails solves for the ID, since CRC is linear.
#pragma once

#include <optional>

#include "protocol/ip.hpp"

namespace urnic::protocol {

// `packet` runs from the BTH to the ICRC, whose own bytes are ignored.
uint32_t compute_icrc(const Flow& flow, uint16_t ip_id, ConstBytes packet);

void write_icrc(const Flow& flow, uint16_t ip_id, Bytes packet);

// Flips bit `wanted` of a packet that has its ICRC, or the next bit that makes check_icrc() fail.
void flip_bit(const Flow& flow, uint32_t wanted, Bytes packet);

// Returns the IPv4 ID under which the ICRC is right (`likely_id` on IPv6), or nothing.
std::optional<uint16_t> check_icrc(const Flow& flow, uint16_t likely_id, ConstBytes packet);

}  // namespace urnic::protocol
