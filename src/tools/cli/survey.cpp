#include "tools/cli/survey.hpp"

#include "base/parse.hpp"
#include "base/pretend_hosts.hpp"

namespace urnic::cli {

HostDaemon::HostDaemon(const base::Settings& settings)
    : connection_(base::connect_locally(fabric::Fabric(settings).daemon_socket())) {}

std::optional<fabric::Answer> HostDaemon::call(const fabric::Call& call) const {
  return connection_ ? fabric::call(connection_, call) : std::nullopt;
}

std::vector<fabric::Reply> HostDaemon::count(uint64_t run) const {
  std::vector<fabric::Reply> counts;
  for (uint8_t device = 0;; ++device) {
    const auto answer = call({.command = fabric::Command::count, .device = device, .run = run});
    if (answer && device < answer->reply.devices) counts.push_back(answer->reply);
    if (!answer || counts.size() >= answer->reply.devices) return counts;
  }
}

std::vector<std::string> names_in(const fabric::Reply& count) {
  const std::vector<std::string_view> names = base::split(count.text.data(), " ");
  return {names.begin(), names.end()};
}

Survey::Survey()
    : settings_(base::Settings::from_environment()), cluster_(cluster::Cluster::find(settings_)) {
  if (!cluster_) return;
  cluster_->join();
  settings_ = base::Settings::from_environment();
}

void Survey::for_each_host(
    const std::function<void(const std::string&, const HostDaemon&)>& visit) const {
  if (!cluster_) return visit("", HostDaemon(settings_));
  for (unsigned host = 1; host <= cluster_->size(); ++host) {
    cluster_->enter_network(host);
    visit(base::host_name(host), HostDaemon(settings_));
  }
}

RunTotals count_run(const base::Settings& settings) {
  RunTotals run;
  const auto add_host = [&](const std::string& /*host*/, const HostDaemon& daemon) {
    for (const fabric::Reply& counts : daemon.count(settings.run)) {
      core::add(counts.totals, run.totals);
      run.processes += counts.processes_ever;
    }
  };
  settings.is_on_pretend_host ? Survey().for_each_host(add_host)
                              : add_host("", HostDaemon(settings));
  return run;
}

}  // namespace urnic::cli
