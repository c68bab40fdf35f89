// The units of time that every layer shares.
#pragma once

#include <chrono>
#include <ctime>

namespace urnic {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
using namespace std::chrono_literals;

inline constexpr Time never = Time::max();

inline timespec to_timespec(Duration duration) { return {duration / 1s, (duration % 1s).count()}; }

// InfiniBand gives timeouts as exponents: 4.096 microseconds times 2 to that power.
constexpr Duration timeout_of_exponent(unsigned exponent) { return 4096ns * (1LL << exponent); }

}  // namespace urnic
