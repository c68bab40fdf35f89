// The JSON file of --report. Every process of a run adds to it, and it is whole after each.
#pragma once

#include <vector>

#include "adapter/core/profile.hpp"
#include "base/descriptor.hpp"

namespace urnic::findings {

enum class Kind : uint8_t { finding, stall, note };

struct Place {
  std::string what;  // "posted", "freed" and so on.
  std::vector<std::string> frames;
};

struct Entry {
  Kind kind;
  core::Check check;
  pid_t pid;
  std::string text;
  std::vector<Place> places{};
};

// Empties the report, unless another run is using it. The result keeps others from emptying it.
base::Descriptor start_report(const std::string& path);

// Does nothing if the path is empty. A failure is only printed.
void add_to_report(const std::string& path, const Entry& entry) noexcept;

}  // namespace urnic::findings
