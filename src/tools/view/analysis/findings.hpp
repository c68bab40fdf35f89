// What went wrong in an operation, or was unusual: one finding for each kind of anomaly.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Finding {
  std::string_view kind;
  std::string text;
  bool inferred = false;
};

// Whether the step is part of some finding.
bool is_anomaly(const Step& step);

std::vector<Finding> findings_of(const Recording& recording, const Op& op);

// Counts the operation's own packets or FPDUs, without the inferred ones.
size_t packets_seen(const Op& op);

}  // namespace urnic::view
