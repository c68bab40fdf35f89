// Stands between a program and whoever started it, as little as possible.
#pragma once

#include <functional>

namespace urnic::cli {

// Runs `start` in a child, forwards signals to it, and returns its exit status. If a signal ends
// the child, the same signal ends this process.
int supervise(const std::function<int()>& start);

}  // namespace urnic::cli
