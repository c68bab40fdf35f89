// Runs child processes, and passes signals to them and their exit status back.
#pragma once

#include <functional>

#include "base/time.hpp"

namespace urnic::cli {

// Work that the parent does at intervals while its children run.
struct Watch {
  Duration interval = 1s;
  std::function<void()> work{};
};

// Runs `start` in a child, forwards signals to it, and returns its exit status. If a signal ends
// the child, the same signal ends this process.
int supervise(const std::function<int()>& start, const Watch& watch = {});

// The same for `count` children, which all run to their ends. The first to fail decides the
// outcome. `ended` gets each child's index and its status as waitpid gives it.
int supervise_all(int count, const std::function<int(int index)>& start,
                  const std::function<void(int index, int status)>& ended, const Watch& watch = {});

}  // namespace urnic::cli
