// The outcome of one of the doctor's checks.
#pragma once

#include <string>

namespace urnic::doctor {

struct Verdict {
  // urnic works in spite of a `note`, but slower, or not in every way.
  enum class Grade : uint8_t { ok, note, problem };

  Grade grade;
  std::string text;
  std::string fix{};
};

using Grade = Verdict::Grade;

}  // namespace urnic::doctor
