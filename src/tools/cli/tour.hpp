// `urnic tour`: runs one of each operation, and draws them as a catalogue.
#pragma once

#include <string>

namespace urnic::cli {

void give_tour(const std::string& output);

}  // namespace urnic::cli
