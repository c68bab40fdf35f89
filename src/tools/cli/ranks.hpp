// `urnic run -n N`: starts the ranks of a job, on this host or on the pretend hosts in turn.
#pragma once

#include <functional>

#include "base/settings.hpp"
#include "tools/cli/supervise.hpp"

namespace urnic::cli {

// As many processes as one fabric holds.
inline constexpr int max_local_ranks = 254;

// Runs `start` in each of `count` children, with URNIC_RANK, URNIC_SIZE and URNIC_MEETING set.
// A rank that fails does not end the others. Returns the status of the first that does.
int run_ranks(int count, const base::Settings& settings, const std::function<int()>& start,
              const Watch& watch);

}  // namespace urnic::cli
