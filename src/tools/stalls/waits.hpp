// What each thread of a process is doing, in words.
#pragma once

#include "tools/stalls/picture.hpp"

namespace urnic::stalls {

// Whole lines, the first of which names the process.
std::string describe_waits(const Picture& picture, const Process& process);

std::string_view name_of(core::Armed armed);

}  // namespace urnic::stalls
