// `urnic manual`, which the build turns into the manual page.
#pragma once

#include "tools/cli/grammar.hpp"

namespace urnic::cli {

void print_manual(const Grammar& grammar);

}  // namespace urnic::cli
