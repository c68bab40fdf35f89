// Sets the clocks of several hosts against each other, so that no packet arrives before it left.
#pragma once

#include "tools/view/input/trace_reader.hpp"

namespace urnic::view {

// Sets each writer's correction, and adds a note for each clock that needed one.
void align_clocks(std::vector<Writer>& writers, std::vector<std::string>& notes);

}  // namespace urnic::view
