// The last pass over the operations: pairs sent packets with their arrivals, and marks losses and
// retransmissions.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

void finalize_ops(Recording& recording);

}  // namespace urnic::view
