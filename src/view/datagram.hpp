// Opens a captured frame down to its UDP payload, or says why it holds no RoCEv2.
#pragma once

#include <variant>

#include "view/capture_file.hpp"
#include "wire/ip.hpp"

namespace urnic::view {

struct Datagram {
  wire::Flow flow;
  ConstBytes ip_and_udp;  // The two headers, as they were captured.
  ConstBytes front;       // What was captured of the payload.
  size_t size = 0;        // Of the whole payload.
  uint16_t ip_id = 0;
  uint32_t interface = 0;  // Also tells a frame that leaves from one that comes in.

  bool is_whole() const { return front.size() == size; }
  bool met_congestion() const { return (flow.traffic_class & 3) == 3; }
};

enum class Skipped : uint8_t {
  other_traffic,
  link_type,
  infiniband,
  roce_v1,
  iwarp,
  tunnel,
  fragment,
  snapped,
  malformed,
};
inline constexpr size_t skipped_kinds = raw(Skipped::malformed) + 1;

std::variant<Datagram, Skipped> open_frame(const Frame& frame);

}  // namespace urnic::view
