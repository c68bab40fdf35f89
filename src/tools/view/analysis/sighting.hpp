// A packet as a capture shows it, before it is known to which connection it belongs.
#pragma once

#include "tools/view/input/batch.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Sighting {
  Step step;                  // Its PSN is not widened.
  Timestamp stated_time = 0;  // The step's own time never goes back at its capture point.
  uint32_t source = 0;
  uint32_t destination = 0;
  Qpn qp{};
  Qpn source_qp{};  // Only a datagram names it.
  uint16_t source_port = 0;
  uint16_t ip_id = 0;
  Icrc icrc = Icrc::unchecked;
  bool has_cm_size = false;

  uint64_t direction() const { return uint64_t{source} << 32 | destination; }
  uint64_t opposite_direction() const { return uint64_t{destination} << 32 | source; }
  // A hash that two sightings of one packet share.
  uint64_t identity() const {
    return mix(
        mix(mix(direction(), raw(qp)), step.psn << 16 | step.code << 8 | step.syndrome.byte()),
        uint64_t{raw(source_qp)} << 32 | step.bytes);
  }

  static constexpr uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) + value * 0xc2b2ae3d27d4eb4f;
  }
};
using Sightings = std::deque<Sighting>;

}  // namespace urnic::view
