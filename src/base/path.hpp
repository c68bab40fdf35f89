// Where packets go, and what their IP headers say.
#pragma once

#include "base/address.hpp"

namespace urnic {

// ECN is the two low bits of a traffic class. ECT(0) is 2, and CE is 3.
inline constexpr uint8_t ecn_mask = 3;
inline constexpr uint8_t ecn_capable = 2;
inline constexpr uint8_t ecn_marked = 3;

struct Path {
  // How far away the destination is.
  enum class Reach : uint8_t { nowhere, this_host, network };

  Address destination;
  Reach reach = Reach::nowhere;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;  // Of multicast. Any other packet gets its route's.

  bool operator==(const Path&) const = default;
};

// What the IP and UDP headers of an arriving packet said.
struct Origin {
  Address source;
  Address destination;
  uint8_t traffic_class = 0;
  uint8_t unused = 0;  // In place of padding, since an Origin is sent to other processes.
  uint16_t source_port = 0;
  uint16_t ip_id = 0;

  bool is_marked() const { return (traffic_class & ecn_mask) == ecn_marked; }
};

}  // namespace urnic
