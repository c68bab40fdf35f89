#include "adapter/diagnostics/faults/plan.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "adapter/diagnostics/faults/targets.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/text_file.hpp"

namespace urnic::faults {
namespace {

using base::parse_duration;
using base::parse_quantity;
using base::refuse;

double parse_chance(std::string_view text) {
  const double chance = parse_quantity(text, {{"", 1}, {"%", 0.01}}, "a chance such as 1% or 0.01");
  if (chance <= 1) return chance;
  refuse(EINVAL, "'{}' is more than 100%{}", text,
         text.ends_with('%') ? "" : "; a percentage needs its % sign");
}

size_t parse_buffer(std::string_view text) {
  constexpr double kibibyte = 1024;
  const double bytes = parse_quantity(
      text, {{"", 1}, {"kib", kibibyte}, {"mib", kibibyte * kibibyte}}, "a size such as 208KiB");
  if (bytes < 64 * kibibyte || bytes > 8 * kibibyte * kibibyte) {
    refuse(EINVAL, "'{}' is not from 64KiB to 8MiB", text);
  }
  return static_cast<size_t>(bytes);
}

struct Occurrence {
  std::string_view target;
  uint64_t nth;
};

Occurrence parse_occurrence(std::string_view text, std::string_view example) {
  const size_t at = text.find('@');
  if (at == std::string_view::npos) refuse(EINVAL, "'{}' lacks its @N, as in {}", text, example);
  const uint64_t nth = base::parse_count(text.substr(at + 1));
  if (nth == 0) refuse(EINVAL, "counting starts at 1, not 0");
  return {base::trimmed(text.substr(0, at)), nth};
}

void check_version(Plan& /*plan*/, std::string_view text) {
  if (base::parse_count(text) != plan_version) {
    refuse(EINVAL, "the plan has version {}, but this urnic reads version {}", text, plan_version);
  }
}

template <double Plan::*Chance>
void set_chance(Plan& plan, std::string_view text) {
  plan.*Chance = parse_chance(text);
}

template <DeviceEvent::Kind Kind>
void add_device_event(Plan& plan, std::string_view text) {
  plan.device_events.push_back({Kind, parse_duration(text, 24h)});
}

void add_drop(Plan& plan, std::string_view text) {
  const Occurrence occurrence = parse_occurrence(text, "rc_write_last@3");
  plan.drops.push_back({opcode_named(occurrence.target), occurrence.nth});
}

void add_call(Plan& plan, std::string_view text) {
  const size_t colon = std::min(text.find(':'), text.size());
  const Occurrence occurrence = parse_occurrence(text.substr(0, colon), "ibv_reg_mr@2:ENOMEM");
  plan.calls.push_back({function_named(occurrence.target), occurrence.nth,
                        colon == text.size() ? ENOMEM : error_named(text.substr(colon + 1))});
}

void add_request(Plan& plan, std::string_view text) {
  const Occurrence occurrence = parse_occurrence(text, "RETRY_EXC_ERR@100");
  plan.requests.push_back({status_named(occurrence.target), occurrence.nth});
}

void set_reset(Plan& plan, std::string_view text) {
  if (text.starts_with('@')) {
    plan.reset_at = parse_occurrence(text, "@100").nth;
  } else {
    plan.reset = parse_chance(text);
  }
}

struct Item {
  std::string_view name;
  bool repeats;
  void (*store)(Plan& plan, std::string_view value);
  std::optional<Transport> only_on{};
};

constexpr std::array items{
    Item{"version", false, check_version},
    Item{"loss", false, set_chance<&Plan::loss>, Transport::roce},
    Item{"reorder", false, set_chance<&Plan::reorder>, Transport::roce},
    Item{"duplicate", false, set_chance<&Plan::duplicate>, Transport::roce},
    Item{"corrupt", false, set_chance<&Plan::corrupt>},
    Item{"ecn", false, set_chance<&Plan::ecn>, Transport::roce},
    Item{"reset", false, set_reset, Transport::iwarp},
    Item{"delay", false,
         [](Plan& plan, std::string_view text) { plan.delay = parse_duration(text, 10s); }},
    Item{"buffer", false,
         [](Plan& plan, std::string_view text) { plan.buffer_bytes = parse_buffer(text); },
         Transport::roce},
    Item{"drop", true, add_drop, Transport::roce},
    Item{"fail-call", true, add_call},
    Item{"fail-request", true, add_request},
    Item{"port-down", true, add_device_event<DeviceEvent::Kind::port_down>},
    Item{"port-up", true, add_device_event<DeviceEvent::Kind::port_up>},
    Item{"fatal", false, add_device_event<DeviceEvent::Kind::fatal>},
};

const Item& item_named(std::string_view name) {
  std::vector<std::string> known;
  for (const Item& item : items) {
    if (base::keyword_of(item.name) == base::keyword_of(name)) return item;
    known.emplace_back(item.name);
  }
  base::refuse_unknown("fault", name, known);
}

void parse_item(std::string_view text, std::optional<Transport> transport,
                std::set<const Item*>& seen, Plan& plan) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    const bool follows_comma = !seen.empty() && text.front() >= '0' && text.front() <= '9';
    refuse(EINVAL, "'{}' is not NAME=VALUE{}", text.substr(0, 60),
           follows_comma ? "; write decimals with a point" : "");
  }
  const Item& item = item_named(base::trimmed(text.substr(0, equals)));
  if (item.only_on && transport && item.only_on != transport) {
    refuse(EINVAL, "{} {}", item.name,
           transport == Transport::iwarp
               ? "is for RoCE's packets; an iWARP stream takes delay, corrupt and reset"
               : "is for the streams of --transport iwarp");
  }
  if (!seen.insert(&item).second && !item.repeats) refuse(EINVAL, "{} is given twice", item.name);
  try {
    item.store(plan, base::trimmed(text.substr(equals + 1)));
  } catch (const base::Error& error) {
    refuse(EINVAL, "{}: {}", item.name, error.what());
  }
  if (&item != items.data()) plan.text += "," + std::string(text);
}

void check_order_of_events(std::vector<DeviceEvent>& device_events) {
  std::ranges::stable_sort(device_events, {}, &DeviceEvent::after);
  bool is_down = false;
  for (const DeviceEvent& event : device_events) {
    if (event.kind == DeviceEvent::Kind::fatal) continue;
    const bool goes_down = event.kind == DeviceEvent::Kind::port_down;
    if (std::exchange(is_down, goes_down) == goes_down) {
      refuse(EINVAL, "the port is already {} at {} ms", is_down ? "down" : "up", event.after / 1ms);
    }
  }
}

std::string read_plan(const std::string& value) {
  const bool names_file = value.find('=') == std::string::npos || access(value.c_str(), F_OK) == 0;
  if (!names_file) return value;
  const base::Descriptor file(open(value.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    refuse(EINVAL, "'{}' is neither a plan such as loss=1% nor a file that can be read: {}", value,
           std::generic_category().message(errno));
  }
  return base::without_encoding(base::read_all(file, value, max_plan_bytes)) + '\n';
}

}  // namespace

Plan Plan::parse(std::string_view text, std::optional<Transport> transport) {
  Plan plan;
  plan.add(text, transport);
  return plan;
}

void Plan::add(std::string_view lines, std::optional<Transport> transport) {
  base::require_at_most("the plan's length", lines.size(), max_plan_bytes);
  const bool has_lines = lines.find_first_of("\r\n") != std::string_view::npos;
  std::set<const Item*> seen;
  for (size_t number = 1; !lines.empty(); ++number) {
    const std::string_view line = lines.substr(0, lines.find_first_of("\r\n"));
    lines.remove_prefix(line.size());
    lines.remove_prefix(lines.starts_with("\r\n") ? 2 : std::min<size_t>(lines.size(), 1));
    try {
      for (const std::string_view item : base::split(line.substr(0, line.find('#')), ",;")) {
        parse_item(item, transport, seen, *this);
      }
    } catch (const base::Error& error) {
      if (!has_lines) throw;
      refuse(EINVAL, "line {}: {}", number, error.what());
    }
  }
  check_order_of_events(device_events);
}

Plan load_plan(const std::string& value, std::optional<Transport> transport) {
  if (value.empty()) return {};
  const std::string text = read_plan(value);
  try {
    return Plan::parse(text, transport);
  } catch (const base::Error& error) {
    refuse(EINVAL, "{}: {}", text == value ? "the fault plan" : value, error.what());
  }
}

}  // namespace urnic::faults
