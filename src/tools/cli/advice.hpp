// Checks for common mistakes. Each message says how to fix the mistake.
#pragma once

#include <string>

#include "base/settings.hpp"

namespace urnic::cli {

// Refuses a file that could not be written, before any work is done for it. "-" is stdout.
void require_writable(const std::string& path);

// Explains why `execvp` failed on `program` with `error`.
std::string why_not_run(const std::string& program, int error);

// Warns if programs of another release are in the fabric, since ours cannot reach them.
void warn_of_other_releases(const base::Settings& settings);

}  // namespace urnic::cli
