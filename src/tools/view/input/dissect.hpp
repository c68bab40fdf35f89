// Parses a captured frame, through any tunnels, down to its UDP or TCP payload or to InfiniBand's
// transport headers. Or it returns why the frame was skipped.
#pragma once

#include <variant>

#include "protocol/ip.hpp"
#include "tools/view/input/capture_file.hpp"

namespace urnic::view {

// What comes before the BTH.
enum class Framing : uint8_t { udp, roce_v1, infiniband };

struct Datagram {
  Framing framing = Framing::udp;
  protocol::Flow flow{};  // On InfiniBand the ports hold the LIDs.
  ConstBytes routing{};   // The IP and UDP headers, or the LRH and the GRH, as they were captured.
  ConstBytes front{};     // What was captured of the payload.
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
  uint32_t fingerprint = 0;  // The IPv4 ID and the checksum, which a mirrored copy shares.

  bool has(uint8_t flag) const { return (flags & flag) != 0; }
};

// A frame of link-level flow control.
struct Pause {
  uint8_t priorities = 0;  // A bit for each that must stop. A frame that lets them go on has none.
};

enum class Skipped : uint8_t {
  other_traffic,
  link_type,
  link_control,
  tunnel,
  fragment,
  truncated,
  truncated_tcp,
  malformed,
};
inline constexpr size_t skipped_kinds = raw(Skipped::malformed) + 1;

using Dissected = std::variant<Datagram, TcpSegment, Pause, Skipped>;

Dissected dissect_frame(const Frame& frame);

}  // namespace urnic::view
