// CRC-32C, Castagnoli's, which guards each FPDU.
#pragma once

#include "base/bytes.hpp"

namespace urnic::protocol {

// Uses the CPU's instruction where there is one.
uint32_t crc32c(ConstBytes bytes);

// What a CPU without it does.
uint32_t crc32c_by_table(ConstBytes bytes);

}  // namespace urnic::protocol
