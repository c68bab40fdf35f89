// The `urnic` command: parses the command line, and turns its options into variables.
#include <CLI/CLI.hpp>
#include <filesystem>

#include "adapter/core/profile.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/product.hpp"
#include "base/settings.hpp"
#include "fabric/daemon/detach.hpp"
#include "tools/cli/advice.hpp"
#include "tools/cli/completion.hpp"
#include "tools/cli/doctor.hpp"
#include "tools/cli/fault.hpp"
#include "tools/cli/manual.hpp"
#include "tools/cli/ranks.hpp"
#include "tools/cli/repeat.hpp"
#include "tools/cli/run.hpp"
#include "tools/cli/stats.hpp"
#include "tools/cli/statuses.hpp"
#include "tools/cli/tour.hpp"
#include "tools/cli/view.hpp"
#include "tools/cli/why.hpp"

namespace urnic::cli {
namespace {

using base::Option;

void choose(const Option& option, std::string value, Variables& chosen) {
  try {
    base::Settings scratch;
    option.store(scratch, value);
    const core::Profile checked(scratch);
    // Ranks on other hosts get the variable, but may lack the file.
    if (!scratch.faults.empty()) value = faults::load_plan(value).text;
  } catch (const base::Error& error) {
    throw CLI::ValidationError(base::format("--{}", option.name), error.what());
  }
  // The program may change its directory.
  if (option.kind == Option::Kind::file) value = std::filesystem::absolute(value);
  chosen[option.variable()] = value;
}

void add_options(CLI::App& command, Variables& chosen, bool only_fabric) {
  for (const Option& option : base::options()) {
    if (only_fabric && !option.chooses_fabric) continue;
    const std::string flag = base::format("--{}", option.name);
    const std::string help = base::format("{} [{}]", option.help, option.variable());
    if (option.kind == Option::Kind::flag) {
      command.add_flag_callback(
          flag, [&] { choose(option, "1", chosen); }, help);
      continue;
    }
    const auto store = [&](const std::string& value) { choose(option, value, chosen); };
    CLI::Option* added = command.add_option_function<std::string>(flag, store, help);
    added->type_name(std::string(option.value_name));
    if (option.kind == Option::Kind::list) added->join(',');
  }
}

void add_view_options(CLI::App& view, ViewOptions& options) {
  view.add_option("FILE", options.files, "Traces, or pcap or pcapng captures; - is stdin")
      ->required();
  view.add_option("-o,--output", options.output, "Where to write; - is stdout")->type_name("FILE");
  CLI::Option* text =
      view.add_flag("--text", options.text, "Print operations and findings, a line each");
  view.add_flag("--perfetto", options.perfetto, "Write a trace for Perfetto")->excludes(text);
  view.add_option("--ops", options.ops, "Only these operations: 7, 100-200 or 100-")
      ->type_name("RANGE")
      ->check(check_op_range);
}

// What the command line asks for.
struct Request {
  std::string command;
  Variables chosen;
  std::span<char*> program;
  int ranks = 0;
  int repeats = 0;
  StatsOptions stats;
  std::string host;
  std::string fault_target;
  std::vector<std::string> fault_words;
  std::vector<Fault> faults;
  std::string examined_program;
  ViewOptions view;
  std::string tour_page = "tour.html";
};

void declare_commands(CLI::App& app, Request& request) {
  app.set_version_flag("--version", base::format("urnic {}", version));
  app.require_subcommand(0, 1)->allow_extras();

  CLI::App& run = *app.add_subcommand("run", "Run a program with the adapter urnic0");
  run.prefix_command()->footer("The program follows: urnic run [OPTIONS] -- PROGRAM [ARGS]");
  add_options(run, request.chosen, false);
  run.add_option("-n", request.ranks, "Start N ranks of the program, over the pretend hosts if any")
      ->type_name("N")
      ->check(CLI::Range(1, max_local_ranks).description(""));
  run.add_option("--repeat", request.repeats, "Run under N seeds, and stop at the first failure")
      ->type_name("N")
      ->check(CLI::Range(1, 1'000'000).description(""));

  CLI::App& on = *app.add_subcommand("on", "Run a program on a pretend host of a running fabric");
  on.prefix_command()->footer("The program follows: urnic on [OPTIONS] HOST -- PROGRAM [ARGS]");
  add_options(on, request.chosen, true);
  on.add_option("HOST", request.host, "host1, host2 and so on")->required();

  CLI::App& fault = *app.add_subcommand("fault", "Change a running fabric's devices or hosts");
  add_options(fault, request.chosen, true);
  fault.add_option("TARGET", request.fault_target, "DEVICE, HOST/DEVICE or HOST")->required();
  fault
      .add_option(
          "FAULT", request.fault_words,
          "port-down, port-up, fatal, remove, restore, gid-change, address=IP, qp-error=QP, "
          "partition=HOST, heal, or an item such as loss=1% or delay=2ms")
      ->required();

  CLI::App& env = *app.add_subcommand("env", "Print the same set-up as shell exports");
  add_options(env, request.chosen, false);

  CLI::App& stats = *app.add_subcommand("stats", "Print a fabric's totals, QPs, CQs and regions");
  add_options(stats, request.chosen, true);
  stats.add_flag("--json", request.stats.as_json, "Print JSON instead of a table");
  stats.add_flag("--watch", request.stats.watches, "Print again each second");

  add_options(
      *app.add_subcommand("why", "Say what each process waits for, and why that cannot come"),
      request.chosen, true);

  CLI::App& doctor = *app.add_subcommand("doctor", "Check this machine, and a program");
  add_options(doctor, request.chosen, true);
  doctor.add_option("PROGRAM", request.examined_program, "A program to examine; it is not run");

  add_view_options(*app.add_subcommand("view", "Draw traces or captures as one HTML page"),
                   request.view);

  CLI::App& tour = *app.add_subcommand("tour", "Run one of each RC operation, and draw them all");
  tour.add_option("-o,--output", request.tour_page, "Where to write (default: tour.html)")
      ->type_name("FILE");

  // These commands are hidden: only the adapter, the build and shell completion call them.
  for (const char* name : {"daemon", "manual", "complete"}) app.add_subcommand(name)->group("");
}

Subcommand describe(const CLI::App& command) {
  Subcommand described{command.get_name(), command.get_description()};
  const auto add_operand = [&](const std::string& operand) {
    described.operands += (described.operands.empty() ? "" : " ") + operand;
  };
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_positional()) {
      const std::string name = option->get_name() + (option->get_expected_max() > 1 ? "..." : "");
      add_operand(option->get_required() ? name : '[' + name + ']');
    } else if (option != command.get_help_ptr()) {
      CommandOption& added = described.options.emplace_back();
      for (const std::string& name : option->get_snames()) added.names.push_back("-" + name);
      for (const std::string& name : option->get_lnames()) added.names.push_back("--" + name);
      if (option->get_expected_min() > 0) added.value = option->get_type_name();
      added.help = option->get_description();
    }
  }
  if (command.get_prefix_command()) add_operand("-- PROGRAM [ARGS]");
  return described;
}

Grammar grammar_of(const CLI::App& app) {
  Grammar grammar;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) grammar.push_back(describe(*command));
  }
  return grammar;
}

[[noreturn]] void refuse_option(const CLI::App& command, const std::string& word) {
  std::vector<std::string> known{"--help"};
  for (const CommandOption& option : describe(command).options)
    known.push_back(option.names.back());
  base::refuse_unknown("option", word.substr(0, word.find('=')), known);
}

// Returns the command that was named, if every word before it is known.
const CLI::App& named_command(const CLI::App& app) {
  const std::vector<std::string> unknown_words = app.remaining();
  const std::vector<CLI::App*> named = app.get_subcommands();
  if (unknown_words.empty() && named.empty())
    base::refuse(EINVAL, "name a command, such as `urnic run`");
  if (unknown_words.empty()) return *named.front();
  if (unknown_words.front().starts_with('-')) {
    if (named.empty()) refuse_option(app, unknown_words.front());
    base::refuse(EINVAL, "{} must come after `{}`", unknown_words.front(),
                 named.front()->get_name());
  }
  std::vector<std::string> known;
  for (const Subcommand& command : grammar_of(app)) known.push_back(command.name);
  base::refuse_unknown("command", unknown_words.front(), known);
}

void parse(CLI::App& app, std::span<char*> arguments, Request& request) {
  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  request.program = {dashes == arguments.end() ? dashes : dashes + 1, arguments.end()};
  app.parse(static_cast<int>(dashes - arguments.begin()), arguments.data());
  const CLI::App& command = named_command(app);
  request.command = command.get_name();

  const std::vector<std::string> rest = command.remaining();
  if (!rest.empty()) {
    if (rest.front().starts_with('-')) refuse_option(command, rest.front());
    if (!command.get_prefix_command()) {
      base::refuse(EINVAL, "'{}' is one word too many for `urnic {}`", rest.front(),
                   request.command);
    }
    request.program = {dashes - std::ssize(rest), arguments.end()};
  }
  if (request.command == "doctor" && request.examined_program.empty() && !request.program.empty()) {
    request.examined_program = std::exchange(request.program, {}).front();
  }
  if (request.command != "complete" && command.get_prefix_command() == request.program.empty()) {
    base::refuse(EINVAL,
                 "only `urnic run` and `urnic on` take a program, and each needs one after --");
  }
  if (request.command == "fault") request.faults = parse_faults(request.fault_words);
}

int run_command(const Request& request, const CLI::App& app) {
  export_all(request.chosen);
  const std::string& command = request.command;
  const Job job{request.program, request.ranks};
  if (request.repeats != 0) return run_repeatedly(job, request.repeats, request.chosen);
  if (command == "run") return run_program(job);
  if (command == "why") print_why();
  if (command == "on") return run_on_host(request.host, request.program);
  if (command == "fault") inject_faults(request.fault_target, request.faults);
  if (command == "doctor") return run_doctor(request.examined_program);
  if (command == "env") print_environment(request.chosen);
  if (command == "stats") print_stats(request.stats);
  if (command == "view") {
    if (!request.view.output.empty()) require_writable(request.view.output);
    view_files(request.view);
  }
  if (command == "tour") run_tour(request.tour_page);
  if (command == "daemon") daemon::detach_and_serve();
  if (command == "manual") print_manual(grammar_of(app));
  if (command == "complete") print_completions(grammar_of(app), request.program);
  return 0;
}

int report_usage_error(const CLI::App& app, std::string_view mistake) {
  const std::vector<CLI::App*> named = app.get_subcommands();
  base::warn(base::format("{}\nsee `urnic {}--help`", mistake,
                          named.empty() ? "" : named.front()->get_name() + ' '));
  return status_of_bad_usage;
}

int dispatch(std::span<char*> arguments) {
  CLI::App app("An RDMA adapter in user space, for unmodified verbs programs.", "urnic");
  Request request;
  declare_commands(app, request);
  try {
    parse(app, arguments, request);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : report_usage_error(app, error.what());
  } catch (const base::Error& error) {
    return report_usage_error(app, error.what());
  }
  return run_command(request, app);
}

}  // namespace
}  // namespace urnic::cli

int main(int count, char** arguments) {
  try {
    return urnic::cli::dispatch({arguments, static_cast<size_t>(count)});
  } catch (const std::exception& error) {
    urnic::base::warn(error.what());
    return urnic::cli::status_of_own_failure;
  }
}
