// Pairs the two directions of each connection in a capture. A packet names only its destination QP,
// so without captured CM messages the directions are matched by their PSNs.
#pragma once

#include <compare>
#include <map>

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct QpAddress {
  uint32_t party = 0;
  Qpn qp{};

  auto operator<=>(const QpAddress&) const = default;  // NOLINT(modernize-use-nullptr)
};

// The requests, or the responses, that one address sends to one QP.
struct PacketStream {
  uint32_t source = 0;
  QpAddress destination;
  bool carries_requests = false;
  Service service = Service::rc;
  uint16_t source_port = 0;
  std::optional<Qpn> source_qp{};
  std::deque<Step> packets{};  // Their PSNs are not widened.
  PacketStream* opposite = nullptr;
};

// Sets `opposite` and `source_qp` where it can. Returns how many of the pairs were guesses among
// equally good candidates.
size_t pair_streams(std::deque<PacketStream>& streams);

}  // namespace urnic::view
