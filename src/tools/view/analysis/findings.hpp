// What went wrong in an operation, or was unusual: one finding for each kind of trouble.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Finding {
  std::string_view kind;
  std::string text;
  bool inferred = false;
};

// Whether the step is part of some finding.
bool is_trouble(const Step& step);

std::vector<Finding> findings_of(const Story& story, const Op& op);

// How many packets or FPDUs of its own were really seen.
size_t packets_seen(const Op& op);

}  // namespace urnic::view
