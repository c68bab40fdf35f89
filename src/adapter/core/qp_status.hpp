// The status that each QP publishes for `urnic stats`, and for a local peer that explains a
// failure. Only the owner writes, under its lock. A reader may see a partly updated status.
#pragma once

#include <bitset>

#include "adapter/core/shard.hpp"
#include "base/address.hpp"
#include "base/identifiers.hpp"

namespace urnic::core {

// How a QP's own requests travel.
enum class Route : uint8_t { undecided, wire, direct };

// X(name, a process counter that adds to it, a second one or the same again)
#define URNIC_QP_COUNTS(X)                                 \
  X(requests, wire_requests, direct_requests)              \
  X(bytes, wire_bytes, direct_bytes)                       \
  X(retransmits, wire_packets_resent, wire_packets_resent) \
  X(timeouts, wire_timeouts, wire_timeouts)                \
  X(naks, wire_naks_received, wire_naks_received)          \
  X(rnrs, wire_rnr_waits, direct_rnr_waits)                \
  X(cnps_sent, wire_cnps_sent, wire_cnps_sent)             \
  X(cnps_received, wire_cnps_received, wire_cnps_received)

struct alignas(cache_line_bytes) QpStatus {
#define URNIC_MEMBER(name, first, second) uint64_t name;
  URNIC_QP_COUNTS(URNIC_MEMBER)
#undef URNIC_MEMBER

  uint32_t sends_queued;
  uint32_t send_depth;
  uint32_t receives_queued;
  uint32_t receive_depth;  // 0 with an SRQ.
  Address peer_address;
  Qpn peer;
  uint32_t mtu;
  uint32_t send_psn;  // As ibv_modify_qp set them.
  uint32_t receive_psn;
  uint8_t read_depth;
  uint8_t responder_depth;
  uint8_t state;  // An ibv_qp_state.
  Service service;
  Route route;

  [[gnu::always_inline]] void add(Counter counter, uint64_t amount) {
#define URNIC_ADD(name, first, second)                          \
  if (counter == Counter::first) return void((name) += amount); \
  if (counter == Counter::second) return void((name) += amount);
    URNIC_QP_COUNTS(URNIC_ADD)
#undef URNIC_ADD
  }
};

// The statistics that a process publishes. All zeroes is a valid state.
struct Statistics {
  std::array<Counters, shard_count> counters;
  // Readers check this first, because reading an unused status would allocate its page.
  std::bitset<qpns_per_slot> live_qps;
  std::array<QpStatus, qpns_per_slot> qps;

  void add_to(Totals& totals) const {
    for (const Counters& each : counters) each.add_to(totals);
  }
};

}  // namespace urnic::core
