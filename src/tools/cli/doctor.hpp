// `urnic doctor`.
#pragma once

#include <string>

namespace urnic::cli {

// `program` may be empty. Returns 1 if there is a problem, and else 0.
int run_doctor(const std::string& program);

}  // namespace urnic::cli
