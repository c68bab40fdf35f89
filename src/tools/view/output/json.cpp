#include "tools/view/output/json.hpp"

#include <algorithm>
#include <cassert>
#include <nlohmann/json.hpp>

namespace urnic::view {
namespace {

bool is_plain(char letter) {
  return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\' && letter != '<';
}

std::string quoted(std::string_view text) {
  if (std::ranges::all_of(text, is_plain)) return std::string(1, '"').append(text).append(1, '"');
  // Names come from other people's processes and files, and need not be UTF-8.
  const std::string json =
      nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  std::string safe;
  for (const char letter : json)
    safe += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return safe;
}

}  // namespace

Json& Json::add(std::string_view key, std::string_view text) {
  return add_literal(key, quoted(text));
}

Json& Json::add_literal(std::string_view key, std::string_view literal) {
  assert(std::ranges::all_of(key, is_plain));
  finish();
  if (!std::exchange(is_first_, false)) output_ << ",";
  if (!key.empty()) output_ << "\"" << key << "\":";
  output_ << literal;
  return *this;
}

Json::Scope Json::open(std::string_view key, char opener, char closer) {
  add_literal(key, {&opener, 1});
  is_first_ = true;
  return {*this, closer};
}

void Json::close(char closer) {
  closers_ += closer;
  is_first_ = false;
}

void Json::finish() {
  output_ << closers_;
  closers_.clear();
}

}  // namespace urnic::view
