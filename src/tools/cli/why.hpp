// `urnic why`, and the same look at a run under --strict that has stopped making progress.
#pragma once

#include <set>

#include "adapter/diagnostics/suppressions.hpp"
#include "base/settings.hpp"
#include "tools/cli/survey.hpp"

namespace urnic::cli {

void print_why();

class StallWatcher {
 public:
  explicit StallWatcher(const base::Settings& settings);

  // How often check() is to be called.
  Duration interval() const { return std::min<Duration>(settings_.stall_after / 4, 1s); }
  // Prints each cause of a stall once. Returns whether it has found a new one.
  bool check();

 private:
  bool report_causes();

  const base::Settings& settings_;
  findings::Suppressions suppressions_;
  uint64_t progress_ = 0;
  Time progress_at_ = std::chrono::steady_clock::now();
  Time next_look_{};
  std::set<std::string> reported_;
};

}  // namespace urnic::cli
