// The last pass over an operation: pairs what was sent with what arrived, and marks the losses and
// the resends.
#pragma once

#include "view/story.hpp"

namespace urnic::view {

void review(const Story& story, Op& op);

}  // namespace urnic::view
