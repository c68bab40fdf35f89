// What users type: each option's value, and fault plans.
#include "adapter/core/profile.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "base/error.hpp"
#include "base/settings.hpp"
#include "fuzz/input.hpp"

namespace urnic::fuzz {

void fuzz(Input input) {
  const base::Option& option = base::options()[input.next() % base::options().size()];
  const ConstBytes bytes = input.rest();
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  std::string restated;
  try {
    base::Settings settings;
    option.store(settings, text);
    const core::Profile profile(settings);
    restated = faults::Plan::parse(settings.faults).text;
  } catch (const base::Error&) {
    // Any other exception is a finding.
    return;
  }
  require(faults::Plan::parse(restated).text == restated, "a plan's one line says the same");
}

}  // namespace urnic::fuzz
