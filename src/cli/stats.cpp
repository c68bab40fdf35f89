#include "cli/stats.hpp"

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/local_socket.hpp"
#include "base/text.hpp"
#include "control/client.hpp"

namespace urnic::cli {
namespace {

constexpr int json_version = 1;

void print_json(const base::Settings& settings, const control::Reply& counts) {
  nlohmann::ordered_json stats{{"version", json_version},
                               {"fabric", settings.fabric},
                               {"processes", counts.processes},
                               {"listeners", counts.listeners}};
  for (size_t index = 0; index < counts.totals.size(); ++index) {
    const auto [group, name] = observe::counter_names[index];
    stats[std::string(group)][std::string(name)] = counts.totals[index];
  }
  std::cout << stats.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

void print_table(const control::Reply& counts) {
  std::cout << base::format("{:<28}{:>16}\n", "processes", counts.processes);
  std::cout << base::format("{:<28}{:>16}\n", "listeners", counts.listeners);
  for (size_t index = 0; index < counts.totals.size(); ++index) {
    const auto [group, name] = observe::counter_names[index];
    std::cout << base::format("{:<8}{:<20}{:>16}\n", group, name, counts.totals[index]);
  }
}

}  // namespace

control::Reply count_traffic(const base::Settings& settings, uint64_t run) {
  const base::Descriptor daemon = base::connect_locally(control::Fabric(settings).daemon_socket());
  if (!daemon) return {};
  const auto answer = control::call(daemon, {.verb = control::Verb::count, .run = run});
  return answer ? answer->reply : control::Reply{};
}

void print_stats(bool as_json) {
  const base::Settings settings = base::Settings::from_environment();
  const control::Reply counts = count_traffic(settings, 0);
  if (as_json) {
    print_json(settings, counts);
  } else {
    print_table(counts);
  }
}

}  // namespace urnic::cli
