// Where packets go, and what their IP headers say.
#pragma once

#include "base/address.hpp"

namespace urnic {

struct Path {
  // How far away the destination is.
  enum class Reach : uint8_t { nowhere, this_host, network };

  Address destination;
  Reach reach = Reach::nowhere;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;

  bool operator==(const Path&) const = default;
};

// What the IP and UDP headers of an arriving packet said.
struct Origin {
  Address source;
  Address destination;
  uint8_t traffic_class = 0;
  uint16_t source_port = 0;
  uint16_t ip_id = 0;
};

}  // namespace urnic
