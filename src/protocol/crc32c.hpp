// CRC-32C, which ends each FPDU. libdeflate has none. Debian and conda-forge ship ISA-L and
// Google's crc32c only as shared libraries, which a preloaded library must not bring into a
// program. For 32 KiB on an AMD EPYC this takes 1,400 ns, ISA-L 2.30 1,490 ns and crc32c 1,440 ns.
#pragma once

#include "base/bytes.hpp"

namespace urnic::protocol {

// Continues `crc`. Uses the CPU's instruction where there is one.
uint32_t crc32c(ConstBytes bytes, uint32_t crc = 0);

// The portable version, for a CPU without that instruction.
uint32_t crc32c_by_table(ConstBytes bytes);

}  // namespace urnic::protocol
