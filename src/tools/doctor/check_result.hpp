// The outcome of one of the doctor's checks.
#pragma once

#include <string>

namespace urnic::doctor {

struct CheckResult {
  // With a `note`, urnic works, but more slowly or without some feature.
  enum class Severity : uint8_t { ok, note, problem };

  Severity severity;
  std::string text;
  std::string fix{};
};

using Severity = CheckResult::Severity;

}  // namespace urnic::doctor
