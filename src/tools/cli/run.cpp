#include "tools/cli/run.hpp"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <random>

#include "adapter/core/profile.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/diagnostics/trace/capture.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "base/error.hpp"
#include "fabric/client.hpp"
#include "tools/cli/advice.hpp"
#include "tools/cli/ranks.hpp"
#include "tools/cli/stats.hpp"
#include "tools/cli/statuses.hpp"
#include "tools/cli/supervise.hpp"

namespace urnic::cli {
namespace {

using core::Counter;

void prepare_faults(const base::Settings& settings, Variables& variables) {
  const faults::Plan plan = faults::load_plan(settings.faults, settings.transport);
  const uint64_t seed = settings.seed.value_or(std::random_device()());
  variables["URNIC_FAULTS"] = plan.text;
  variables["URNIC_SEED"] = std::to_string(seed);
  if (plan.is_random() && !settings.quiet) {
    base::warn(base::format("injecting faults; to repeat them, use --seed {}", seed));
  }
}

// Checks the set-up now, because the program might hide the adapter's error messages.
base::Settings prepare(Variables& variables) {
  base::Settings settings = base::Settings::from_environment();
  const core::Profile checked(settings);
  if (!settings.faults.empty()) prepare_faults(settings, variables);
  for (const std::string& file : {settings.pcap, settings.trace}) {
    if (!file.empty()) require_writable(file);
  }
  warn_of_other_releases(settings);
  fabric::connect_to_daemon(settings, own_program(), {fabric::Command::hold});
  if (!settings.pcap.empty()) trace::Capture::start_afresh(settings.pcap);
  if (!settings.trace.empty() && trace::File::prepare(settings.trace) && !settings.quiet) {
    base::warn(base::format("adding to the trace {}; remove it to start afresh", settings.trace));
  }
  return settings;
}

// Returns only on failure, with the status that a shell would give.
int exec_program(std::span<char* const> command, const Variables& variables) {
  export_all(variables);
  execvp(command.front(), command.data());
  const int error = errno;
  base::warn(why_not_run(command.front(), error));
  return error == ENOENT ? status_of_missing_program : status_of_unrunnable_program;
}

bool had_traffic(const core::Totals& totals) {
  return std::ranges::any_of(std::array{Counter::direct_requests, Counter::direct_requests_served,
                                        Counter::wire_requests, Counter::wire_requests_served},
                             [&](Counter counter) { return totals[raw(counter)] != 0; });
}

}  // namespace

int run_program(std::span<char* const> command, int ranks) {
  Variables variables = preload_variables();
  const base::Settings settings = prepare(variables);
  if (!settings.require_traffic && !settings.strict && ranks == 0)
    return exec_program(command, variables);

  std::random_device entropy;
  const uint64_t run = std::uniform_int_distribution<uint64_t>(1)(entropy);
  variables[base::run_variable] = std::to_string(run);
  const auto start = [&] { return exec_program(command, variables); };
  const int status = ranks == 0 ? supervise(start) : run_ranks(ranks, settings.quiet, start);
  if (status != 0 || (!settings.require_traffic && !settings.strict)) return status;

  const core::Totals totals = count_traffic(settings, run).totals;
  if (const uint64_t findings = totals[raw(Counter::strict_findings)]; findings != 0) {
    base::warn(
        base::format("the program succeeded, but --strict found misuse {} time{}\n"
                     "  --strict-skip CHECK turns a check off",
                     findings, findings == 1 ? "" : "s"));
    return status_of_a_finding;
  }
  if (!settings.require_traffic || had_traffic(totals)) return 0;
  base::warn(
      "the program succeeded, but the adapter carried nothing for it (--require-traffic)\n"
      "  on one host, middleware prefers shared memory; to force verbs:\n"
      "  UCX:       UCX_TLS=rc_verbs,ud_verbs,self\n"
      "  Open MPI:  mpirun --mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs,self\n"
      "  libfabric: FI_PROVIDER='verbs;ofi_rxm'");
  return status_of_a_finding;
}

int run_tour_program(const Variables& options) {
  for (const base::Option& option : base::options()) unsetenv(option.variable().c_str());
  export_all(options);
  std::string program = private_folder() + "/tour";
  const std::array<char*, 2> command{program.data(), nullptr};
  return run_program(std::span(command).first(1), 0);
}

void print_environment(Variables chosen) {
  if (prepare(chosen).require_traffic) {
    base::refuse(EINVAL, "--require-traffic needs `urnic run`, which sees the program end");
  }
  chosen.merge(preload_variables());
  for (const auto& [name, value] : chosen) {
    std::cout << "export " << name << '=' << base::shell_quoted(value) << '\n';
  }
}

}  // namespace urnic::cli
