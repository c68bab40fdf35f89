#include "tools/cli/run.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <iostream>
#include <random>

#include "adapter/core/profile.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/diagnostics/report_file.hpp"
#include "adapter/diagnostics/trace/capture.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "base/error.hpp"
#include "base/lost_preload.hpp"
#include "base/pretend_hosts.hpp"
#include "fabric/client.hpp"
#include "tools/cli/advice.hpp"
#include "tools/cli/ranks.hpp"
#include "tools/cli/statuses.hpp"
#include "tools/cli/supervise.hpp"
#include "tools/cli/survey.hpp"
#include "tools/cli/why.hpp"
#include "tools/cluster/holder.hpp"
#include "tools/cluster/namespaces.hpp"

namespace urnic::cli {
namespace {

using core::Counter;

void prepare_faults(const base::Settings& settings, Variables& variables) {
  const faults::Plan plan = faults::load_plan(settings.faults, settings.devices.only_transport());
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
  if (!settings.report.empty() && !settings.strict)
    base::refuse(EINVAL, "--report needs --strict, or it would always be empty");
  if (settings.strict) findings::Suppressions::load(settings.suppressions);
  for (const std::string& file : {settings.pcap, settings.trace, settings.report}) {
    if (!file.empty()) require_writable(file);
  }
  warn_of_other_releases(settings);
  if (settings.hosts == 0)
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
  base::warn_of_lost_preload(command.front(), command.data(), environ);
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

bool checks_run(const base::Settings& settings) {
  return settings.require_traffic || settings.strict;
}

// Returns the status of a run whose program has succeeded.
int judge_run(const base::Settings& settings) {
  const auto [totals, processes] = count_run(settings);
  if (const uint64_t findings = totals[raw(Counter::strict_findings)]; findings != 0) {
    base::warn(base::format(
        "the program succeeded, but --strict found misuse {} time{}\n"
        "  --suppressions FILE silences known ones, and --strict-skip CHECK a whole check",
        findings, findings == 1 ? "" : "s"));
    return status_of_a_finding;
  }
  if (!settings.require_traffic || had_traffic(totals)) return 0;
  if (processes == 0) {
    base::warn(
        "the program succeeded, but the adapter carried nothing for it (--require-traffic)\n"
        "  no process of this run opened a device: either it uses no verbs, or it has lost\n"
        "  LD_PRELOAD or the URNIC_ variables, as under sudo, `env -i` or ssh\n"
        "  fix: put `urnic run --` directly before the verbs program\n"
        "  middleware that prefers shared memory needs UCX_TLS=rc_verbs,ud_verbs,self or the like");
    return status_of_a_finding;
  }
  base::warn(
      "the program succeeded, but the adapter carried nothing for it (--require-traffic)\n"
      "  on one host, middleware prefers shared memory; to force verbs:\n"
      "  UCX:       UCX_TLS=rc_verbs,ud_verbs,self\n"
      "  Open MPI:  mpirun --mca pml ucx -x UCX_TLS=rc_verbs,ud_verbs,self\n"
      "  libfabric: FI_PROVIDER='verbs;ofi_rxm'");
  return status_of_a_finding;
}

int run_here(const Job& job, const base::Settings& settings, const Variables& variables) {
  const auto start = [&] { return exec_program(job.command, variables); };
  if (!checks_run(settings) && job.ranks == 0) return start();
  std::optional<StallWatcher> stalls;
  Watch watch;
  if (core::Profile(settings).checks(core::Check::stalls)) {
    watch.interval = stalls.emplace(settings).interval();
    // The signal is passed on to the program.
    watch.work = [&] {
      if (stalls->check() && job.ends_at_stall) kill(getpid(), SIGTERM);
    };
  }
  const int status =
      job.ranks == 0 ? supervise(start, watch) : run_ranks(job.ranks, settings, start, watch);
  return status == 0 && checks_run(settings) ? judge_run(settings) : status;
}

int run_on_new_hosts(const Job& job, const base::Settings& settings, Variables variables) {
  // A process that comes from outside must have this run's options, and none of its own.
  for (const base::Option& option : base::options()) {
    const char* value = std::getenv(option.variable().c_str());
    variables.try_emplace(option.variable(), value != nullptr ? value : "");
  }
  const cluster::Holder holder(settings, variables, own_program());
  return supervise([&] {
    holder.cluster().enter(1);
    return run_here(job, base::Settings::from_environment(), {});
  });
}

}  // namespace

int run_program(const Job& job) {
  Variables variables = preload_variables();
  base::Settings settings = prepare(variables);
  const base::Descriptor report =
      settings.report.empty() ? base::Descriptor() : findings::start_report(settings.report);
  if (checks_run(settings) || job.ranks != 0) {
    std::random_device entropy;
    settings.run = std::uniform_int_distribution<uint64_t>(1)(entropy);
    variables[base::run_variable] = std::to_string(settings.run);
  }
  if (settings.hosts != 0) return run_on_new_hosts(job, settings, variables);
  if (settings.mount_sysfs) {
    cluster::make_mounts_private();
    cluster::mount_device_files(settings, own_program());
    variables["URNIC_MOUNT_SYSFS"] = "";
  }
  return run_here(job, settings, variables);
}

int run_on_host(const std::string& host, std::span<char* const> command) {
  const base::Settings settings = base::Settings::from_environment();
  std::optional<cluster::Cluster> hosts = cluster::Cluster::find(settings);
  if (!hosts) {
    base::refuse(ENOENT,
                 "the fabric '{}' has no pretend hosts now; `urnic run --hosts N` makes them",
                 settings.fabric);
  }
  const unsigned number = hosts->host_named(host);
  const auto start = [&] {
    hosts->enter(number);
    return exec_program(command, {});
  };
  return hosts->join() ? supervise(start) : start();
}

int run_tour_program(const Variables& options) {
  for (const base::Option& option : base::options()) unsetenv(option.variable().c_str());
  unsetenv(base::host_file_variable);
  export_all(options);
  std::string program = private_folder() + "/tour";
  const std::array<char*, 2> command{program.data(), nullptr};
  return run_program({std::span(command).first(1)});
}

void print_environment(Variables chosen) {
  const base::Settings settings = prepare(chosen);
  if (settings.require_traffic)
    base::refuse(EINVAL, "--require-traffic needs `urnic run`, which sees the program end");
  if (settings.hosts != 0 || settings.mount_sysfs)
    base::refuse(
        EINVAL,
        "--hosts and --mount-sysfs need `urnic run`, since variables cannot make namespaces");
  if (!settings.report.empty()) findings::start_report(settings.report);
  chosen.merge(preload_variables());
  for (const auto& [name, value] : chosen) {
    std::cout << "export " << name << '=' << base::shell_quoted(value) << '\n';
  }
}

}  // namespace urnic::cli
