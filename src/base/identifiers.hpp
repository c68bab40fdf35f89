// QP numbers, keys and the other identifiers that adapters exchange.
#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace urnic {

// A QP number. urnic's own have their process's slot as the top byte of the 24 bits.
enum class Qpn : uint32_t {};

// An lkey or an rkey.
enum class Key : uint32_t {};

// One of the processes that share an address. Slot 0 is the daemon, which owns QP1.
enum class Slot : uint8_t {};

inline constexpr uint32_t mask_24_bits = 0xffffff;
inline constexpr Qpn management_qpn{1};
inline constexpr Qpn multicast_qpn{0xffffff};
inline constexpr Slot daemon_slot{0};
inline constexpr unsigned last_slot = 254;
inline constexpr uint32_t qpns_per_slot = 1U << 16;

constexpr Slot slot_of(Qpn qpn) { return Slot{static_cast<uint8_t>(raw(qpn) >> 16)}; }
constexpr uint16_t index_of(Qpn qpn) { return static_cast<uint16_t>(raw(qpn)); }
constexpr Qpn qpn_at(Slot slot, uint16_t index) { return Qpn{uint32_t{raw(slot)} << 16 | index}; }

// The adapter's wire protocol. Traces store this number.
enum class Transport : uint8_t { roce, iwarp };

// The transport service of a QP or a packet.
enum class Service : uint8_t { rc, uc, ud, xrc };

constexpr bool is_reliable(Service service) {
  return service == Service::rc || service == Service::xrc;
}

}  // namespace urnic
