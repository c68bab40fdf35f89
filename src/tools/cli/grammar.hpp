// The command line as plain data, for the manual page, completion and advice on a mistyped word.
#pragma once

#include <string>
#include <vector>

namespace urnic::cli {

struct CommandOption {
  std::vector<std::string> names;  // With their dashes.
  std::string value;               // As the help shows it, and empty for a flag.
  std::string help;
};

struct Subcommand {
  std::string name;
  std::string help;
  std::vector<CommandOption> options;
  std::string operands;  // As a synopsis shows them.
};

using Grammar = std::vector<Subcommand>;

}  // namespace urnic::cli
