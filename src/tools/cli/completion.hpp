// `urnic complete -- WORD...`, which the shell completion scripts in packaging/ call.
#pragma once

#include <span>

#include "tools/cli/grammar.hpp"

namespace urnic::cli {

// `words` follow "urnic", and the last is being typed. The answer's first line is one of:
//   words     and then a line NAME or NAME:HELP for each candidate
//   files
//   program   and then the position of the program's name, counting the first word as 1
void print_completions(const Grammar& grammar, std::span<char* const> words);

}  // namespace urnic::cli
