// The names of a fault's targets. Each lookup takes any letter case, and throws for an unknown
// name.
#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace urnic::faults {

// Such as rc_write_middle, where rc_ may be left out.
uint8_t opcode_named(std::string_view name);

// Such as ibv_reg_mr.
std::string function_named(std::string_view name);

// Such as IBV_WC_RETRY_EXC_ERR, with or without its prefix, or its number.
ibv_wc_status status_named(std::string_view name);

// Such as ENOMEM.
int error_named(std::string_view name);

}  // namespace urnic::faults
