// Pairs the two directions of each connection in a capture. A packet names only the QP that it goes
// to, so unless the connection manager was overheard, the PSNs have to tell which belong together.
#pragma once

#include <map>
#include <tuple>

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct QpAt {
  uint32_t party = 0;
  Qpn qp{};

  bool operator<(const QpAt& other) const {
    return std::tie(party, qp) < std::tie(other.party, other.qp);
  }
};

// The requests, or the responses, that one address sends to one QP.
struct Stream {
  uint32_t source = 0;
  QpAt destination;
  bool carries_requests = false;
  Service service = Service::rc;
  uint16_t source_port = 0;
  std::optional<Qpn> source_qp{};
  std::deque<Step> packets{};  // With their PSNs' 24 bits.
  Stream* opposite = nullptr;
};

// Sets `opposite` and `source_qp` where it can. Returns how many of the pairs were guesses among
// equally good candidates.
size_t pair_streams(std::deque<Stream>& streams);

}  // namespace urnic::view
