// `urnic run`, `urnic on` and `urnic env`.
#pragma once

#include <span>

#include "tools/cli/environment.hpp"

namespace urnic::cli {

// Executes the program in this process, so that it keeps its status, signals and terminal. urnic
// stays as the parent only for ranks or hosts, or to check the run afterwards. `command` is
// followed by a null pointer.
int run_program(std::span<char* const> command, int ranks);

// Executes the program on a pretend host, with its run's set-up.
int run_on_host(const std::string& host, std::span<char* const> command);

// Runs the tour's two processes with these options, whatever the user's variables say.
int run_tour_program(const Variables& options);

void print_environment(Variables chosen);

}  // namespace urnic::cli
