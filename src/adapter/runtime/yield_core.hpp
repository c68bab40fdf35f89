// With more busy threads than cores, the peer may need the core of a thread that waits for it.
#pragma once

#include <sched.h>

#include "adapter/runtime/engine/yield_tuner.hpp"

namespace urnic::runtime {

[[gnu::noinline]] inline void yield_core(YieldTuner& tuner) {
  const Time start = std::chrono::steady_clock::now();
  sched_yield();
  tuner.on_yield(std::chrono::steady_clock::now() - start);
}

}  // namespace urnic::runtime
