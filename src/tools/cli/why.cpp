#include "tools/cli/why.hpp"

#include <iostream>

#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/report_file.hpp"
#include "base/parse.hpp"
#include "tools/cli/member.hpp"
#include "tools/stalls/causes.hpp"
#include "tools/stalls/waits.hpp"

namespace urnic::cli {
namespace {

// A process may have to read its debug information first.
constexpr Duration answer_time = 10s;

stalls::Picture take_picture(const Survey& survey, bool is_long_quiet) {
  std::vector<std::pair<std::string, Member>> members;
  std::set<std::string> addresses;
  survey.for_each_host([&](const std::string& host, const HostDaemon& daemon) {
    uint8_t device = 0;
    for (const fabric::Reply& counts : daemon.count(0)) {
      addresses.insert(counts.address.text());
      for (Member& member :
           Member::ask_all(daemon, device++, counts.processes, fabric::Inspection::waits))
        members.emplace_back(host, std::move(member));
    }
  });
  const Time deadline = std::chrono::steady_clock::now() + answer_time;
  std::deque<stalls::Process> processes;
  for (const auto& [host, member] : members) {
    const std::optional<snapshot::Snapshot> snapshot = member.await_snapshot(deadline);
    if (!member.state->is_alive()) continue;
    auto process = std::ranges::find(processes, member.state->pid, &stalls::Process::pid);
    if (process == processes.end()) {
      process = processes.insert(
          process, {{}, member.state->pid, printable(member.name()), host, member.state->run});
    }
    process->merge(snapshot.value_or(snapshot::Snapshot{.is_whole = false}));
  }
  return {std::move(processes), std::move(addresses), is_long_quiet};
}

findings::Entry entry_for(const stalls::Cause& cause) {
  findings::Entry entry{findings::Kind::stall, core::Check::stalls, cause.processes.front()->pid,
                        cause.text_with_sites()};
  for (const auto& [what, site] : cause.sites) {
    findings::Place& place = entry.places.emplace_back(findings::Place{what});
    for (std::string_view frame : base::split(site, "\n")) {
      constexpr std::string_view lead = "called from ";
      place.frames.emplace_back(frame.substr(frame.starts_with(lead) ? lead.size() : 0));
    }
  }
  return entry;
}

}  // namespace

void print_why() {
  const Survey survey;
  const stalls::Picture picture = take_picture(survey, false);
  if (picture.processes().empty()) {
    std::cout << base::format("The fabric '{}' has no processes.\n", survey.settings().fabric);
    return;
  }
  for (const stalls::Process& process : picture.processes())
    std::cout << describe_waits(picture, process) << '\n';
  const std::vector<stalls::Cause> causes = find_causes(picture);
  for (const stalls::Cause& cause : causes)
    std::cout << "stall: " << cause.text_with_sites() << '\n';
  if (causes.empty()) std::cout << "No wait is known to be endless.\n";
}

StallWatcher::StallWatcher(const base::Settings& settings)
    : settings_(settings), suppressions_(findings::Suppressions::load(settings.suppressions)) {}

bool StallWatcher::check() try {
  using core::Counter;
  const RunTotals run = count_run(settings_);
  // Requests that are served count their repeats too, and so go on during a stall.
  const uint64_t progress = run.totals[raw(Counter::direct_requests)] +
                            run.totals[raw(Counter::wire_requests)] + run.processes;
  const Time now = std::chrono::steady_clock::now();
  if (std::exchange(progress_, progress) != progress) progress_at_ = now;
  if (run.processes == 0 || now < std::max(progress_at_ + settings_.stall_after, next_look_))
    return false;
  const bool has_found = report_causes();
  next_look_ = std::chrono::steady_clock::now() + settings_.stall_after;
  return has_found;
} catch (const std::exception&) {
  // The daemon may be stopped or gone, and the program must run on all the same.
  return false;
}

bool StallWatcher::report_causes() {
  const stalls::Picture picture = take_picture(Survey(), true);
  const auto is_ours = [this](const stalls::Process* each) { return each->run == settings_.run; };
  const auto is_suppressed = [this](const auto& site) {
    return suppressions_.cover(core::Check::stalls, site.second);
  };
  bool has_found = false;
  for (const stalls::Cause& cause : find_causes(picture)) {
    if (std::ranges::none_of(cause.processes, is_ours) ||
        suppressions_.cover(core::Check::stalls, "") ||
        std::ranges::any_of(cause.sites, is_suppressed) || !reported_.insert(cause.text).second)
      continue;
    has_found = true;
    findings::add_to_report(settings_.report, entry_for(cause));
    base::warn(base::format(
        "strict (stalls): {}\n  no request has completed for {}; `urnic why` shows every thread",
        cause.text_with_sites(),
        explain::in_words(std::chrono::steady_clock::now() - progress_at_)));
  }
  return has_found;
}

}  // namespace urnic::cli
