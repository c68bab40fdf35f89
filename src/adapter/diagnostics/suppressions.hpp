// The findings that a user has asked --strict to leave out.
#pragma once

#include <vector>

#include "adapter/core/profile.hpp"

namespace urnic::findings {

class Suppressions {
 public:
  Suppressions() = default;
  // Refuses a bad line, by its number.
  static Suppressions parse(std::string_view text);
  // An empty path gives none.
  static Suppressions load(const std::string& path);

  bool empty() const { return rules_.empty(); }
  // `place` names a function, a source file or a library.
  bool cover(core::Check check, std::string_view place) const;

 private:
  struct Rule {
    std::optional<core::Check> check;
    std::vector<std::string> pieces;  // Those between the wildcards.
  };

  void add(std::string_view line);

  std::vector<Rule> rules_;
};

}  // namespace urnic::findings
