// urnic moves bytes with the CPU, which cannot reach a GPU's memory.
#pragma once

#include <string>

namespace urnic::explain {

// The lines to add when a registration fails. There are none unless the program uses a GPU.
std::string advice_on_gpu_memory();

}  // namespace urnic::explain
