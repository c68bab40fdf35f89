// The packets of one direction of requests and of their responses, on their way into operations.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Lane {
  uint32_t connection = 0;
  uint32_t mtu = 0;  // 0 while no packet has shown it.
  // In the order of time. A step that is no packet has the PSN of the packet that caused it.
  std::deque<Step> steps{};
  // By their PSNs. A traced requester names them; otherwise the packets have to tell.
  std::vector<Op*> ops{};
  uint64_t latest_psn = 0;
  uint64_t latest_request_psn = 0;
  std::vector<uint64_t> cnps_under_way{};  // The PSNs that they were counted to.

  // Widens the packet's PSN.
  Step& add_packet(Step step);
  uint32_t packets_in(uint32_t length) const;
  // The operation that has this PSN, or else the next one.
  Op* op_from(uint64_t psn) const;
};

// Hands each step to its operation, and empties the lane.
void sort_into_operations(Story& story, Lane& lane);

}  // namespace urnic::view
