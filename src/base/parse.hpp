// Reading the words and numbers of options, as people type them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace urnic::base {

std::string_view trimmed(std::string_view text);

// Trimmed, in lower case, and with '_' for each space or dash.
std::string keyword_of(std::string_view text);

// The trimmed pieces between any of `separators`, without the empty ones.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

// Throws EINVAL for anything but a whole number from 0 up.
uint64_t parse_count(std::string_view text);

using Unit = std::pair<std::string_view, double>;  // A name and its factor.

// A number from 0 up, times its unit. `expected` says what would have been right.
double parse_quantity(std::string_view text, std::initializer_list<Unit> units,
                      std::string_view expected);
Duration parse_duration(std::string_view text, Duration longest);

// Throws EINVAL for an unknown `word`, and suggests the closest of `known`, or else lists them.
[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view word,
                                 const std::vector<std::string>& known);

// The place of `word` among `names`, in any spelling that keyword_of() allows. Refuses any other.
size_t index_of_name(std::string_view kind, std::string_view word,
                     std::span<const std::string_view> names);

}  // namespace urnic::base
