#include "tools/cli/repeat.hpp"

#include <random>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "tools/cli/supervise.hpp"

namespace urnic::cli {
namespace {

std::string command_for(const Job& job, Variables chosen, uint64_t seed) {
  chosen["URNIC_SEED"] = std::to_string(seed);
  std::string line = "urnic run";
  for (const base::Option& option : base::options()) {
    const auto value = chosen.find(option.variable());
    if (value == chosen.end()) continue;
    line += base::format(" --{}", option.name);
    if (option.kind != base::Option::Kind::flag) line += ' ' + base::shell_quoted(value->second);
  }
  if (job.ranks != 0) line += base::format(" -n {}", job.ranks);
  line += " --";
  for (const char* word : job.command) line += ' ' + base::shell_quoted(word);
  return line;
}

}  // namespace

int run_repeatedly(Job job, uint64_t count, const Variables& chosen) {
  const base::Settings settings = base::Settings::from_environment();
  if (!settings.strict && settings.faults.empty())
    base::refuse(EINVAL, "--repeat needs --strict or --faults, since nothing else uses the seed");
  job.ends_at_stall = true;
  const uint64_t first = settings.seed.value_or(std::random_device()());
  for (uint64_t index = 0; index < count; ++index) {
    const auto start = [&](int) {
      export_all({{"URNIC_SEED", std::to_string(first + index)}});
      return run_program(job);
    };
    const int status = supervise_all(1, start, [&](int, int outcome) {
      if (outcome == 0) return;
      base::warn(base::format("run {} of {} failed; to repeat it:\n  {}", index + 1, count,
                              command_for(job, chosen, first + index)));
    });
    if (status != 0) return status;
  }
  if (!settings.quiet)
    base::warn(base::format("all {} runs passed, from --seed {} on", count, first));
  return 0;
}

}  // namespace urnic::cli
