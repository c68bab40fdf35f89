// Opens a captured frame down to its UDP or TCP payload, or says why it has none.
#pragma once

#include <variant>

#include "protocol/ip.hpp"
#include "tools/view/input/capture_file.hpp"

namespace urnic::view {

struct Datagram {
  protocol::Flow flow;
  ConstBytes ip_and_udp;  // The two headers, as they were captured.
  ConstBytes front;       // What was captured of the payload.
  size_t size = 0;        // Of the whole payload.
  uint16_t ip_id = 0;
  uint32_t interface = 0;  // Also tells a frame that leaves from one that comes in.

  bool is_whole() const { return front.size() == size; }
  bool met_congestion() const { return (flow.traffic_class & 3) == 3; }
};

struct TcpSegment {
  static constexpr uint8_t fin = 0x01;
  static constexpr uint8_t syn = 0x02;
  static constexpr uint8_t reset = 0x04;

  Address source;
  Address destination;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  uint32_t sequence = 0;
  uint8_t flags = 0;
  ConstBytes front;  // What was captured of the payload.
  size_t size = 0;
  uint32_t interface = 0;

  bool has(uint8_t flag) const { return (flags & flag) != 0; }
};

enum class Skipped : uint8_t {
  other_traffic,
  link_type,
  infiniband,
  roce_v1,
  tunnel,
  fragment,
  snapped,
  snapped_tcp,
  malformed,
};
inline constexpr size_t skipped_kinds = raw(Skipped::malformed) + 1;

using Opened = std::variant<Datagram, TcpSegment, Skipped>;

Opened open_frame(const Frame& frame);

}  // namespace urnic::view
