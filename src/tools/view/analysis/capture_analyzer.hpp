// Rebuilds operations from the packets of captures.
#pragma once

#include "tools/view/analysis/capture_reader.hpp"

namespace urnic::view {

void analyze_captures(Recording& recording, Captured captured);

}  // namespace urnic::view
