// Aligns the clocks of several hosts, so that no packet arrives before it was sent.
#pragma once

#include "tools/view/input/trace_reader.hpp"

namespace urnic::view {

// Sets each process's clock correction, and adds a note for each clock that needed one.
void align_clocks(std::vector<TracedProcess>& processes, std::vector<std::string>& notes);

}  // namespace urnic::view
