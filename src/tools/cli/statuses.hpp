// The exit statuses that are urnic's own.
#pragma once

namespace urnic::cli {

inline constexpr int status_of_bad_usage = 2;
inline constexpr int status_of_a_finding = 66;
inline constexpr int status_of_own_failure = 125;
// These two are the statuses that a shell uses.
inline constexpr int status_of_unrunnable_program = 126;
inline constexpr int status_of_missing_program = 127;

}  // namespace urnic::cli
