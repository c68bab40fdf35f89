// Hints that move cache lines between cores. None changes what a program sees.
#pragma once

#include "base/bytes.hpp"

namespace urnic::base {

// Prefetches a line for writing, so that the next locked instruction need not wait for it to come
// from another core.
inline void prefetch_to_write(const void* line) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

bool can_evict();
// Takes the lines of `bytes` out of every cache, without waiting. Needs can_evict().
void evict(ConstBytes bytes);

}  // namespace urnic::base
