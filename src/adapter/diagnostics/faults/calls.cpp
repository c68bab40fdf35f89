#include "adapter/diagnostics/faults/calls.hpp"

#include <map>

#include "adapter/diagnostics/faults/plan.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"

namespace urnic::faults {
namespace {

struct Tally {
  std::vector<CallFailure> planned;
  std::map<std::string, uint64_t, std::less<>> calls;
};

Tally* load_tally() {
  auto* tally = new Tally;
  try {
    const auto settings = base::Settings::from_environment();
    tally->planned = load_plan(settings.faults, settings.transport).calls;
  } catch (const base::Error&) {
    // A bad setting is reported when the device will not open.
  }
  for (const CallFailure& failure : tally->planned) tally->calls[failure.function] = 0;
  return tally;
}

}  // namespace

bool calls_may_fail = true;

void fail_call_if_planned(const char* function) {
  // Never destroyed: the program's threads may make calls while it exits.
  static Tally* const tally = load_tally();
  calls_may_fail = !tally->planned.empty();
  const auto count = tally->calls.find(function);
  if (count == tally->calls.end()) return;
  ++count->second;
  for (const CallFailure& failure : tally->planned) {
    if (failure.function == function && failure.nth == count->second) {
      base::refuse(failure.error, "--faults asked for call {} to fail", failure.nth);
    }
  }
}

}  // namespace urnic::faults
