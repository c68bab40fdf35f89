// Finds the stalls of a connection that pause frames may explain.
#pragma once

#include "tools/view/analysis/request_flow.hpp"

namespace urnic::view {

struct PauseFrame {
  Timestamp time;
  uint8_t priorities;
};

// Adds a step before each packet that ends such a stall. `pauses` is sorted by time.
void mark_stalls(RequestFlow& flow, std::span<const PauseFrame> pauses);

}  // namespace urnic::view
