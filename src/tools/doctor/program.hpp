// Checks whether the adapter can be preloaded into a program, without running the program.
#pragma once

#include <map>
#include <vector>

#include "tools/doctor/check_result.hpp"

namespace urnic::doctor {

// `preload` holds the variables that `urnic run` would set.
std::vector<CheckResult> examine_program(const std::string& name,
                                         const std::map<std::string, std::string>& preload);

}  // namespace urnic::doctor
