#include "adapter/diagnostics/suppressions.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/memory_map.hpp"
#include "base/parse.hpp"
#include "base/text_file.hpp"

namespace urnic::findings {

void Suppressions::add(std::string_view line) {
  if (line.find('\0') != std::string_view::npos)
    base::refuse(EINVAL, "it has a zero byte; save the file as UTF-8");
  const size_t colon = line.find(':');
  if (const size_t equals = line.find('=');
      equals < colon && base::keyword_of(line.substr(0, equals)) == "version") {
    const uint64_t version = base::parse_count(line.substr(equals + 1));
    if (version != 1) base::refuse(EINVAL, "this urnic reads version 1, not {}", version);
    return;
  }
  if (colon == std::string_view::npos || base::trimmed(line.substr(colon + 1)).empty())
    base::refuse(EINVAL, "'{}' is not CHECK: PATTERN, as in races: libfoo.so", line);
  Rule rule;
  if (const std::string_view name = base::trimmed(line.substr(0, colon)); name != "*")
    rule.check =
        core::Check{static_cast<uint8_t>(base::index_of_name("check", name, core::check_names))};
  for (const std::string_view piece : base::split(line.substr(colon + 1), "*?"))
    rule.pieces.emplace_back(piece);
  rules_.push_back(std::move(rule));
}

Suppressions Suppressions::parse(std::string_view text) {
  Suppressions all;
  for (size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
    // The name of a lambda has a '#' with no space before it.
    const std::string_view rule =
        base::trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#"))));
    try {
      if (!rule.empty() && !rule.starts_with('#')) all.add(rule);
    } catch (const base::Error& error) {
      base::refuse(EINVAL, "line {}: {}", number, error.what());
    }
  }
  return all;
}

Suppressions Suppressions::load(const std::string& path) {
  constexpr size_t max_bytes = 64 << 10;
  if (path.empty()) return {};
  const base::Descriptor file = base::open_file(path.c_str(), O_RDONLY);
  if (!file) base::throw_errno("read the suppressions " + path);
  const std::string text = base::without_encoding(base::read_all(file, path, max_bytes));
  try {
    return parse(text);
  } catch (const base::Error& error) {
    base::refuse(EINVAL, "{}: {}", path, error.what());
  }
}

bool Suppressions::cover(core::Check check, std::string_view place) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    size_t at = 0;
    for (const std::string& piece : rule.pieces) {
      at = place.find(piece, at);
      if (at == std::string_view::npos) return false;
      at += piece.size();
    }
    return rule.check.value_or(check) == check;
  });
}

}  // namespace urnic::findings
