// The RoCE packets of one requester and their responses, before they are assigned to operations.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct RequestFlow {
  uint32_t connection = 0;
  uint32_t mtu = 0;  // 0 until a packet reveals it.
  // In time order. A step that is not a packet has the PSN of the packet that caused it.
  std::deque<Step> steps{};
  // In PSN order. They come from the requester's trace, or else from find_messages().
  std::vector<Op*> ops{};
  uint64_t latest_psn = 0;
  uint64_t latest_request_psn = 0;
  std::vector<uint64_t> cnps_in_flight{};  // The PSNs assigned to CNPs that have not arrived.

  // Widens the packet's PSN.
  Step& add_packet(Step step);
  uint32_t packets_in(uint32_t length) const;
  // The operation that has this PSN, or else the next one.
  Op* op_from(uint64_t psn) const;
};

// Moves each step to its operation, and empties the flow. Returns how many packets had none.
size_t assign_steps_to_ops(Recording& recording, RequestFlow& flow);

}  // namespace urnic::view
