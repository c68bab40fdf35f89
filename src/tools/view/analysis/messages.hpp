// Finds where messages begin and end, from their packets alone.
#pragma once

#include "tools/view/analysis/request_flow.hpp"

namespace urnic::view {

// Adds an operation for each message, to the recording and to the flow.
void find_messages(Recording& recording, RequestFlow& flow);

}  // namespace urnic::view
