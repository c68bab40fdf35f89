// Reads trace or capture files into a Recording.
#pragma once

#include <span>

#include "tools/view/input/input_file.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

// The files are all traces or all captures. Anything else is refused, with the cause.
Recording load_recording(std::span<const std::string> paths, Progress& progress);

}  // namespace urnic::view
