// The last pass over the operations: pairs what was sent with what arrived, and marks the losses
// and the resends.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

void review(Story& story);

}  // namespace urnic::view
