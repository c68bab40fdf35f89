// `urnic tour`: runs one of each operation, and draws them as a catalogue.
#pragma once

#include <string>

namespace urnic::cli {

void run_tour(const std::string& output);

}  // namespace urnic::cli
