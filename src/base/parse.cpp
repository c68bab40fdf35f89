#include "base/parse.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace urnic::base {
namespace {

constexpr size_t max_quoted_bytes = 60;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at <= to.size(); ++at) {
      const size_t replaced = std::exchange(diagonal, row[at]) + (letter != to[at - 1] ? 1 : 0);
      row[at] = std::min({replaced, row[at] + 1, row[at - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

std::string keyword_of(std::string_view text) {
  std::string word(trimmed(text));
  for (char& letter : word) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    if (letter == '-' || letter == ' ') letter = '_';
  }
  return word;
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (const std::string_view piece = trimmed(text.substr(0, end)); !piece.empty()) {
      pieces.push_back(piece);
    }
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

uint64_t parse_count(std::string_view text) {
  text = trimmed(text);
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error == std::errc::result_out_of_range) refuse(EINVAL, "'{}' is too large", text);
  if (error != std::errc() || end != text.end()) refuse(EINVAL, "'{}' is not a whole number", text);
  return count;
}

double parse_quantity(std::string_view text, std::initializer_list<Unit> units,
                      std::string_view expected) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc() && number >= 0 && std::isfinite(number)) {
    const std::string typed = keyword_of({end, text.end()});
    if (typed.empty() && number == 0) return 0;
    for (const auto& [name, factor] : units)
      if (name == typed) return number * factor;
  }
  refuse(EINVAL, "'{}' is not {}", text, expected);
}

Duration parse_duration(std::string_view text, Duration longest) {
  const double nanoseconds = parse_quantity(
      text, {{"ns", 1}, {"us", 1e3}, {"\u00b5s", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 60e9}},
      "a time such as 50us, 2ms or 1.5s");
  if (nanoseconds > static_cast<double>(longest.count())) {
    refuse(EINVAL, "'{}' is longer than the limit of {} s", text, longest / 1s);
  }
  return Duration(std::llround(nanoseconds));
}

void refuse_unknown(std::string_view kind, std::string_view word,
                    const std::vector<std::string>& known) {
  word = word.substr(0, max_quoted_bytes);
  const auto distance = [typed = keyword_of(word)](const std::string& name) {
    return edit_distance(typed, keyword_of(name));
  };
  const auto closest = std::ranges::min_element(known, {}, distance);
  if (distance(*closest) <= 2) {
    refuse(EINVAL, "there is no {} '{}'; did you mean '{}'?", kind, word, *closest);
  }
  std::string all;
  for (const std::string& name : known) all += (all.empty() ? "" : ", ") + name;
  refuse(EINVAL, "there is no {} '{}'; choose from {}", kind, word, all);
}

size_t index_of_name(std::string_view kind, std::string_view word,
                     std::span<const std::string_view> names) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (keyword_of(names[index]) == keyword_of(word)) return index;
  }
  refuse_unknown(kind, word, {names.begin(), names.end()});
}

}  // namespace urnic::base
