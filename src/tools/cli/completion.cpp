#include "tools/cli/completion.hpp"

#include <net/if.h>

#include <algorithm>
#include <iostream>

#include "base/parse.hpp"

namespace urnic::cli {
namespace {

void offer(std::string_view typed, std::string_view word, std::string_view help = "") {
  if (word.starts_with(typed)) std::cout << word << (help.empty() ? "" : ":") << help << '\n';
}

void offer_interfaces(std::string_view typed) {
  struct if_nameindex* const all = if_nameindex();
  if (all == nullptr) return;
  for (const auto* entry = all; entry->if_name != nullptr; ++entry) offer(typed, entry->if_name);
  if_freenameindex(all);
}

void complete_value(const CommandOption& option, std::string_view typed) {
  if (option.value == "FILE" || option.value == "PLAN") {
    std::cout << "files\n";
    return;
  }
  std::cout << "words\n";
  if (option.names.back() == "--interface") offer_interfaces(typed);
  if (option.value.find('|') == std::string::npos) return;
  for (const std::string_view choice : base::split(option.value, "|")) offer(typed, choice);
}

const CommandOption* taking_a_value(const Subcommand& command, std::string_view name) {
  for (const CommandOption& option : command.options) {
    if (!option.value.empty() && std::ranges::count(option.names, name) != 0) return &option;
  }
  return nullptr;
}

void complete_within(const Subcommand& command, std::span<char* const> words) {
  const bool takes_program = command.operands.find("PROGRAM") != std::string::npos;
  const size_t last = words.size() - 1;
  const CommandOption* awaits_value = nullptr;
  for (size_t at = 1; at <= last; ++at) {
    const std::string_view word = words[at];
    if (awaits_value != nullptr) {
      // Bash makes three words of --name=value.
      if (at == last) return complete_value(*awaits_value, word == "=" ? "" : word);
      if (word != "=") awaits_value = nullptr;
    } else if (takes_program && (!word.starts_with('-') || (word == "--" && at != last))) {
      std::cout << "program\n" << (word == "--" ? at + 2 : at + 1) << '\n';
      return;
    } else {
      awaits_value = taking_a_value(command, word);
    }
  }

  const std::string_view typed = words.back();
  if (const size_t equals = typed.find('='); equals != std::string_view::npos) {
    const CommandOption* option = taking_a_value(command, typed.substr(0, equals));
    if (option != nullptr) return complete_value(*option, typed.substr(equals + 1));
  }
  if (!typed.starts_with('-') && !command.operands.empty()) {
    std::cout << "files\n";
    return;
  }
  std::cout << "words\n";
  for (const CommandOption& option : command.options) {
    for (const std::string& name : option.names) offer(typed, name, option.help);
  }
  offer(typed, "--help");
}

}  // namespace

void print_completions(const Grammar& grammar, std::span<char* const> words) {
  if (words.size() > 1) {
    const auto command = std::ranges::find(grammar, words.front(), &Subcommand::name);
    if (command != grammar.end()) complete_within(*command, words);
    return;
  }
  const std::string_view typed = words.empty() ? "" : words.front();
  std::cout << "words\n";
  for (const Subcommand& command : grammar) offer(typed, command.name, command.help);
  if (!typed.starts_with('-')) return;
  offer(typed, "--help");
  offer(typed, "--version");
}

}  // namespace urnic::cli
