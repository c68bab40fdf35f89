// The variables that give a program the adapter.
#pragma once

#include <map>
#include <string>

namespace urnic::cli {

using Variables = std::map<std::string, std::string>;

void export_all(const Variables& variables);

std::string own_program();
// The folder that holds the drop-in libraries and the tour's program.
std::string private_folder();

// Returns the variables to set. They keep what the environment already has.
Variables preload_variables();

}  // namespace urnic::cli
