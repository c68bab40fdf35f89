// The `urnic` command: parses the command line, and turns its options into variables.
#include <CLI/CLI.hpp>
#include <filesystem>

#include "base/error.hpp"
#include "base/product.hpp"
#include "base/settings.hpp"
#include "cli/doctor.hpp"
#include "cli/ranks.hpp"
#include "cli/run.hpp"
#include "cli/stats.hpp"
#include "cli/tour.hpp"
#include "cli/view.hpp"
#include "daemon/detach.hpp"
#include "faults/plan.hpp"
#include "nic/profile.hpp"

namespace urnic::cli {
namespace {

using base::Option;

constexpr int status_of_bad_usage = 2;
constexpr int status_of_own_failure = 125;

void choose(const Option& option, std::string value, Variables& chosen) {
  try {
    base::Settings scratch;
    option.store(scratch, value);
    const nic::Profile checked(scratch);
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

CLI::App& add_view(CLI::App& app, ViewOptions& options) {
  CLI::App& view = *app.add_subcommand("view", "Draw traces or captures as one HTML page");
  view.add_option("FILE", options.files, "Traces, or pcap or pcapng captures; - is stdin")
      ->required();
  view.add_option("-o,--output", options.output, "Where to write; - is stdout")->type_name("FILE");
  CLI::Option* text =
      view.add_flag("--text", options.text, "Print operations and findings, a line each");
  view.add_flag("--perfetto", options.perfetto, "Write a trace for Perfetto")->excludes(text);
  view.add_option("--ops", options.ops, "Only these operations: 7, 100-200 or 100-")
      ->type_name("RANGE")
      ->check(check_op_range);
  return view;
}

int dispatch(std::span<char*> arguments) {
  CLI::App app("An RDMA adapter in user space, for unmodified verbs programs.", "urnic");
  app.set_version_flag("--version", base::format("urnic {}", version));
  app.require_subcommand(1);
  Variables chosen;

  CLI::App& run = *app.add_subcommand("run", "Run a program with the adapter urnic0");
  run.prefix_command()->footer("The program follows: urnic run [OPTIONS] -- PROGRAM [ARGS]");
  add_options(run, chosen, false);
  int ranks = 0;
  run.add_option("-n", ranks, "Start N ranks of the program on this host")
      ->type_name("N")
      ->check(CLI::Range(1, max_local_ranks));
  CLI::App& env = *app.add_subcommand("env", "Print the same set-up as shell exports");
  add_options(env, chosen, false);
  CLI::App& stats = *app.add_subcommand("stats", "Print a fabric's totals, QPs and regions");
  add_options(stats, chosen, true);
  StatsOptions stats_options;
  stats.add_flag("--json", stats_options.as_json, "Print JSON instead of a table");
  stats.add_flag("--watch", stats_options.watches, "Print again each second");
  CLI::App& doctor = *app.add_subcommand("doctor", "Check this machine, and a program");
  add_options(doctor, chosen, true);
  std::string patient;
  doctor.add_option("PROGRAM", patient, "A program to examine; it is not run");
  ViewOptions view_options;
  const CLI::App& view = add_view(app, view_options);
  CLI::App& tour = *app.add_subcommand("tour", "Run one of each RC operation, and draw them all");
  std::string tour_page = "tour.html";
  tour.add_option("-o,--output", tour_page, "Where to write (default: tour.html)")
      ->type_name("FILE");
  const CLI::App& daemon = *app.add_subcommand("daemon")->group("");

  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  std::span<char*> command(dashes == arguments.end() ? dashes : dashes + 1, arguments.end());
  try {
    app.parse(static_cast<int>(dashes - arguments.begin()), arguments.data());
    const std::vector<std::string> rest = run.remaining();
    if (!rest.empty() && rest.front().starts_with('-')) {
      throw CLI::ParseError("unknown option " + rest.front(), status_of_bad_usage);
    }
    if (!rest.empty()) command = {dashes - std::ssize(rest), arguments.end()};
    if (doctor.parsed() && patient.empty() && !command.empty())
      patient = std::exchange(command, {}).front();
    if (run.parsed() == command.empty()) {
      throw CLI::ParseError("only `urnic run` takes a program, and it needs one after --",
                            status_of_bad_usage);
    }
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    base::say(base::format("{}\nsee `urnic --help` and `urnic run --help`", error.what()));
    return status_of_bad_usage;
  }

  for (const auto& [name, value] : chosen) setenv(name.c_str(), value.c_str(), 1);
  if (run.parsed()) return run_program(command, ranks);
  if (env.parsed()) print_environment(chosen);
  if (stats.parsed()) print_stats(stats_options);
  if (doctor.parsed()) return see_doctor(patient);
  if (view.parsed()) view_files(view_options);
  if (tour.parsed()) give_tour(tour_page);
  if (daemon.parsed()) daemon::detach_and_serve();
  return 0;
}

}  // namespace
}  // namespace urnic::cli

int main(int count, char** arguments) {
  try {
    return urnic::cli::dispatch({arguments, static_cast<size_t>(count)});
  } catch (const std::exception& error) {
    urnic::base::say(error.what());
    return urnic::cli::status_of_own_failure;
  }
}
