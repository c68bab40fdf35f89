// What users type: each option's value, and fault plans.
#include "base/error.hpp"
#include "base/settings.hpp"
#include "faults/plan.hpp"
#include "fuzz/input.hpp"

namespace urnic::fuzz {

void fuzz(Input input) {
  const ConstBytes bytes = input.rest();
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (const base::Option& option : base::options()) {
    try {
      base::Settings settings;
      option.store(settings, text);
    } catch (const base::Error&) {
      // Any other exception is a finding.
    }
  }
  std::string restated;
  try {
    restated = faults::Plan::parse(text).text;
  } catch (const base::Error&) {
    return;
  }
  require(faults::Plan::parse(restated).text == restated, "a plan's one line says the same");
}

}  // namespace urnic::fuzz
