// `urnic run` and `urnic env`.
#pragma once

#include <span>

#include "tools/cli/environment.hpp"

namespace urnic::cli {

// Becomes the program, so that its status, signals and terminal are its own. Only to judge the run
// afterwards does it stay as the parent. `command` is followed by a null pointer.
int run_program(std::span<char* const> command, int ranks);

// Runs the tour's two processes with these options, whatever the user's variables say.
int run_tour_program(const Variables& options);

void print_environment(Variables chosen);

}  // namespace urnic::cli
