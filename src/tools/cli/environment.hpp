// The variables that give a program the adapter.
#pragma once

#include <map>
#include <string>

namespace urnic::cli {

using Variables = std::map<std::string, std::string>;

void export_all(const Variables& variables);

std::string own_program();
// Holds the drop-in libraries and the tour's program.
std::string private_folder();

// What must be added to the present environment, whose own settings are kept.
Variables preload_variables();

}  // namespace urnic::cli
