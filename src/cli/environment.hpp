// The variables that give a program the adapter.
#pragma once

#include <map>
#include <string>

namespace urnic::cli {

using Variables = std::map<std::string, std::string>;

std::string own_program();

// What must be added to the present environment, whose own settings are kept.
Variables preload_variables();

}  // namespace urnic::cli
