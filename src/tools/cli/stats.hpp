// `urnic stats`.
#pragma once

namespace urnic::cli {

struct StatsOptions {
  bool as_json = false;
  bool watches = false;
};

void print_stats(const StatsOptions& options);

}  // namespace urnic::cli
