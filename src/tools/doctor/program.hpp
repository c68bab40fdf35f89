// Whether a program can be given the adapter. The program itself is not run.
#pragma once

#include <map>
#include <vector>

#include "tools/doctor/check_result.hpp"

namespace urnic::doctor {

// `preload` holds the variables that `urnic run` would set.
std::vector<Verdict> examine_program(const std::string& name,
                                     const std::map<std::string, std::string>& preload);

}  // namespace urnic::doctor
