// Finds where messages begin and end, from their packets alone.
#pragma once

#include "tools/view/analysis/request_flow.hpp"

namespace urnic::view {

// Adds an operation for each message, to the story and to the lane.
void find_messages(Story& story, Lane& lane);

}  // namespace urnic::view
