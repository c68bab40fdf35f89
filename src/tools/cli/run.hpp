// `urnic run`, `urnic on` and `urnic env`.
#pragma once

#include <span>

#include "tools/cli/environment.hpp"

namespace urnic::cli {

struct Job {
  std::span<char* const> command;  // A null pointer follows it.
  int ranks = 0;
  bool ends_at_stall = false;
};

// Executes the program in this process, so that it keeps its status, signals and terminal. urnic
// stays as the parent only for ranks or hosts, or to check the run.
int run_program(const Job& job);

// Executes the program on a pretend host, with its run's set-up.
int run_on_host(const std::string& host, std::span<char* const> command);

// Runs the tour's two processes with these options, whatever the user's variables say.
int run_tour_program(const Variables& options);

void print_environment(Variables chosen);

}  // namespace urnic::cli
