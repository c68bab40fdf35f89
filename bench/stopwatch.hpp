// Timing work whose speed is not known beforehand.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace urnic::test {

template <typename Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// `repeat(count)` does a step so many times. Ever longer runs warm up, until one takes at least
// half of `length`. Returns the seconds of one step in that run.
template <typename Repeat>
double seconds_each(std::chrono::duration<double> length, Repeat repeat) {
  repeat(2);
  for (double count = 4;;) {
    const auto steps = static_cast<uint64_t>(count);
    const double seconds = seconds_of([&] { repeat(steps); });
    if (seconds >= length.count() / 2) return seconds / static_cast<double>(steps);
    count *= std::min(length.count() / seconds, 16.0);
  }
}

}  // namespace urnic::test
