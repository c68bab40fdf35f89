// Parses a captured frame down to its UDP or TCP payload, or returns why it was skipped.
#pragma once

#include <variant>

#include "protocol/ip.hpp"
#include "tools/view/input/capture_file.hpp"

namespace urnic::view {

struct Datagram {
  protocol::Flow flow;
  ConstBytes ip_and_udp;  // The two headers, as they were captured.
  ConstBytes front;       // What was captured of the payload.
  size_t size = 0;        // The length of the whole payload.
  uint16_t ip_id = 0;
  uint32_t interface = 0;  // Differs between outgoing and incoming frames.

  bool is_whole() const { return front.size() == size; }
  bool is_ecn_marked() const { return (flow.traffic_class & 3) == 3; }
};

struct TcpSegment {
  static constexpr uint8_t fin = 0x01;
  static constexpr uint8_t syn = 0x02;
  static constexpr uint8_t reset = 0x04;

  protocol::Flow flow;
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
  truncated,
  truncated_tcp,
  malformed,
};
inline constexpr size_t skipped_kinds = raw(Skipped::malformed) + 1;

using Dissected = std::variant<Datagram, TcpSegment, Skipped>;

Dissected dissect_frame(const Frame& frame);

}  // namespace urnic::view
