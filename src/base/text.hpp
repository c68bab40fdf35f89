// Formatting, and the lines on stderr that are all that the adapter prints.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace urnic::base {

// Keeps fmt's implementation, which is slow to compile, in one translation unit.
std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

// Writes each line of `text` behind "urnic: " in one call, so that processes do not interleave.
void warn(std::string_view text);

// Quotes `text` so that a POSIX shell reads it as one literal word.
std::string shell_quoted(std::string_view text);

}  // namespace urnic::base
