#include "tools/cli/manual.hpp"

#include <iostream>
#include <set>

#include "base/product.hpp"
#include "base/text.hpp"
#include "tools/cli/statuses.hpp"

namespace urnic::cli {
namespace {

constexpr std::string_view description = R"(.SH DESCRIPTION
urnic gives an unmodified libibverbs or librdmacm program the RDMA device
.BR urnic0 ,
with no root, kernel module or hardware.
Programs reach each other if they have the same user and fabric,
or from host to host through
.BR \-\-interface .
.PP
An option that names a variable in brackets may be given as that variable.
A flag's variable takes 1 or 0.
)";

constexpr std::string_view ending = R"(.SH EXAMPLES
.EX
urnic run \-\- ib_write_bw &
sleep 1
urnic run \-\- ib_write_bw 127.0.0.1
.EE
.SH SEE ALSO
.BR ibv_devinfo (1),
.BR rdma_cm (7)
.PP
The whole manual starts at
.I share/doc/urnic/README.md
under the prefix where urnic is installed.
)";

std::string escaped(std::string_view text) {
  // Keeps roff from reading a leading dot or quote as a request.
  std::string roff = "\\&";
  for (const char letter : text) {
    if (letter == '\\') {
      roff += "\\e";
    } else if (letter == '-') {
      roff += "\\-";
    } else if (letter == '\'') {
      roff += "\\(aq";
    } else if (letter != '`') {
      roff += letter;
    }
  }
  return roff;
}

std::string in_bold(const std::vector<std::string>& names) {
  std::string roff;
  for (const std::string& name : names) {
    roff += base::format("{}\\fB{}\\fR", roff.empty() ? "" : ", ", escaped(name));
  }
  return roff;
}

void print_item(std::string_view term, std::string_view meaning) {
  std::cout << ".TP\n" << term << '\n' << escaped(meaning) << ".\n";
}

// An option that several commands share is described under the first.
void print_commands(const Grammar& grammar) {
  std::cout << ".SH COMMANDS\n";
  std::set<std::string> described;
  for (const Subcommand& command : grammar) {
    std::cout << ".SS urnic " << command.name << '\n' << escaped(command.help) << ".\n";
    std::vector<std::string> shared;
    for (const CommandOption& option : command.options) {
      if (described.insert(option.help).second) {
        print_item(base::format("{} \\fI{}\\fR", in_bold(option.names), escaped(option.value)),
                   option.help);
      } else {
        shared.push_back(option.names.back());
      }
    }
    if (!shared.empty()) std::cout << ".PP\nAs above, it takes " << in_bold(shared) << ".\n";
  }
}

void print_statuses() {
  std::cout << ".SH EXIT STATUS\n.B urnic run\nends as the program does, except for these.\n";
  print_item(std::to_string(status_of_bad_usage), "A mistake on the command line");
  print_item(std::to_string(status_of_a_finding),
             "The program succeeded, but --require-traffic saw none, or --strict had a finding");
  print_item(std::to_string(status_of_own_failure),
             "urnic could not set the run up, or carry out the fault");
  print_item(std::to_string(status_of_unrunnable_program), "The program cannot be run");
  print_item(std::to_string(status_of_missing_program), "The program was not found");
}

}  // namespace

void print_manual(const Grammar& grammar) {
  std::cout << ".TH URNIC 1 \"\" \"urnic " << version << "\"\n.nh\n.ad l\n"
            << ".SH NAME\nurnic \\- RDMA adapter in user space\n.SH SYNOPSIS\n.nf\n";
  for (const Subcommand& command : grammar) {
    std::cout << in_bold({"urnic " + command.name}) << " [OPTIONS] " << escaped(command.operands)
              << '\n';
  }
  std::cout << ".fi\n" << description;
  print_commands(grammar);
  print_statuses();
  std::cout << ending;
}

}  // namespace urnic::cli
