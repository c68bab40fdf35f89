// `urnic stats`.
#pragma once

#include "base/settings.hpp"
#include "fabric/protocol.hpp"

namespace urnic::cli {

// The totals of one run, or with 0 of the whole fabric. They are zero if no daemon runs.
fabric::Reply count_traffic(const base::Settings& settings, uint64_t run);

struct StatsOptions {
  bool as_json = false;
  bool watches = false;
};

void print_stats(const StatsOptions& options);

}  // namespace urnic::cli
