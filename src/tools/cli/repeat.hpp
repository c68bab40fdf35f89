// `urnic run --repeat`.
#pragma once

#include "tools/cli/run.hpp"

namespace urnic::cli {

// Runs the job under `count` seeds, up to the first failure. `chosen` has the command line's
// options.
int run_repeatedly(Job job, uint64_t count, const Variables& chosen);

}  // namespace urnic::cli
