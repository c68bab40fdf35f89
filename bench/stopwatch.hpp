// Timing work whose speed is not known beforehand.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace urnic::test {

template <typename WorkRequest>
double seconds_of(WorkRequest work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// `repeat(count)` does a step so many times. Ever longer runs warm up, until two in a row take at
// least half of `length`: one alone may have been a few steps and a lost time slice. Returns the
// seconds of one step in the second.
template <typename Repeat>
double seconds_each(std::chrono::duration<double> length, Repeat repeat) {
  repeat(2);
  bool was_long = false;
  for (double count = 4;;) {
    const auto steps = static_cast<uint64_t>(count);
    const double seconds = seconds_of([&] { repeat(steps); });
    const bool is_long = seconds >= length.count() / 2;
    if (is_long && was_long) return seconds / static_cast<double>(steps);
    if (!is_long) count *= std::min(length.count() / seconds, 16.0);
    was_long = is_long;
  }
}

}  // namespace urnic::test
