#include "adapter/diagnostics/faults/calls.hpp"

#include <map>

#include "adapter/diagnostics/faults/plan.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"

namespace urnic::faults {
namespace {

std::vector<CallFailure> load_planned_failures() {
  try {
    const auto settings = base::Settings::from_environment();
    return load_plan(settings.faults, settings.devices.only_transport()).calls;
  } catch (const base::Error&) {
    // A bad setting is reported when the device fails to open.
    return {};
  }
}

}  // namespace

bool calls_may_fail = true;

void fail_call_if_planned(const char* function) {
  // Never destroyed: the program's threads may make calls while it exits.
  static const auto* const planned = new std::vector<CallFailure>(load_planned_failures());
  static auto* const counts = new std::map<std::string_view, uint64_t>;
  calls_may_fail = !planned->empty();
  const uint64_t nth = ++(*counts)[function];
  for (const CallFailure& failure : *planned) {
    if (failure.function == function && failure.nth == nth) {
      base::refuse(failure.error, "--faults asked for call {} to fail", failure.nth);
    }
  }
}

}  // namespace urnic::faults
