// `urnic run -n N`: starts the ranks of a job on this host.
#pragma once

#include <functional>

namespace urnic::cli {

// As many processes as one fabric holds.
inline constexpr int max_local_ranks = 254;

// Runs `start` in each of `count` children, with URNIC_RANK, URNIC_SIZE and URNIC_MEETING set.
// A rank that fails does not end the others. Returns the status of the first that does.
int run_ranks(int count, bool quiet, const std::function<int()>& start);

}  // namespace urnic::cli
