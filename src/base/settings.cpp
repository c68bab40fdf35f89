#include "base/settings.hpp"

#include <net/if.h>

#include <array>
#include <charconv>
#include <climits>
#include <cstdlib>

#include "base/error.hpp"
#include "base/parse.hpp"
#include "base/pretend_hosts.hpp"

namespace urnic::base {
namespace {

bool parse_flag(std::string_view text) {
  const std::string word = keyword_of(text);
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  refuse(EINVAL, "'{}' is neither 1 nor 0", text);
}

uint16_t parse_16_bits(std::string_view text, std::string_view noun) {
  uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number == 0) {
    refuse(EINVAL, "'{}' is not {} from 1 to 65535", text, noun);
  }
  return number;
}

std::string parse_name(std::string_view text, size_t max_bytes) {
  if (text.empty()) refuse(EINVAL, "the name is empty");
  require_at_most("the name's length", text.size(), max_bytes);
  return std::string(text);
}

Transport parse_transport(std::string_view text) {
  if (keyword_of(text) == "roce") return Transport::roce;
  if (keyword_of(text) == "iwarp") return Transport::iwarp;
  refuse(EINVAL, "'{}' is neither roce nor iwarp", text);
}

std::string parse_interface(std::string_view text) { return parse_name(text, IF_NAMESIZE - 1); }

template <typename Parse>
auto parse_list(std::string_view text, Parse parse) {
  std::vector<decltype(parse(text))> items;
  for (const std::string_view item : split(text, ",")) items.push_back(parse(item));
  if (items.empty()) items.push_back(parse({}));
  return items;
}

unsigned parse_up_to(std::string_view text, unsigned most) {
  const uint64_t count = parse_count(text);
  if (count == 0 || count > most) refuse(EINVAL, "{} is not from 1 to {}", count, most);
  return static_cast<unsigned>(count);
}

Model parse_model(std::string_view text) {
  return Model{static_cast<uint8_t>(index_of_name("adapter", text, model_names))};
}

constexpr size_t max_fabric_name_bytes = 255;
using Kind = Option::Kind;

constexpr std::array all_options{
    Option{"wire", Kind::flag, "", false, "Send real packets even between processes of this host",
           [](Settings& to, std::string_view value) { to.wire = parse_flag(value); }},
    Option{
        "interface", Kind::list, "NAME", true,
        "Reach other hosts through this interface, one for each adapter (default: this host only)",
        [](Settings& to, std::string_view value) {
          to.device_options.interfaces = parse_list(value, parse_interface);
        }},
    Option{
        "udp-port", Kind::text, "N", true,
        "With --interface: use another port than 4791, so that jobs can share a host",
        [](Settings& to, std::string_view value) { to.udp_port = parse_16_bits(value, "a port"); }},
    Option{"fabric", Kind::text, "NAME", true,
           "Join a separate network, so that parallel test runs never meet",
           [](Settings& to, std::string_view value) {
             to.fabric = parse_name(value, max_fabric_name_bytes);
           }},
    Option{"transport", Kind::list, "roce|iwarp", false,
           "What the adapters speak, or each in turn (default: roce)",
           [](Settings& to, std::string_view value) {
             to.device_options.transports = parse_list(value, parse_transport);
           }},
    Option{"adapters", Kind::text, "N", false, "Give each host this many adapters, up to 16",
           [](Settings& to, std::string_view value) {
             to.device_options.count = parse_up_to(value, max_devices);
           }},
    Option{
        "like", Kind::text, "connectx|rxe|e810|siw", false,
        "Have the names, GID table, limits and features of that adapter",
        [](Settings& to, std::string_view value) { to.device_options.model = parse_model(value); }},
    Option{"device-name", Kind::list, "NAME", false,
           "Name the first adapter, or each in turn (default: urnic0)",
           [](Settings& to, std::string_view value) {
             to.device_options.names = parse_list(value, parse_device_name);
           }},
    Option{"hosts", Kind::text, "N", false,
           "Make up to 64 pretend hosts, and run the program on the first",
           [](Settings& to, std::string_view value) { to.hosts = parse_up_to(value, max_hosts); }},
    Option{"mount-sysfs", Kind::flag, "", false,
           "Mount the adapters' files in /sys, for programs that bypass libc",
           [](Settings& to, std::string_view value) { to.mount_sysfs = parse_flag(value); }},
    Option{"map-memory", Kind::flag, "", false,
           "Share registered pages between local processes: fastest, with caveats",
           [](Settings& to, std::string_view value) { to.map_memory = parse_flag(value); }},
    Option{"pcap", Kind::file, "FILE", false, "Record packets to this file; implies --wire",
           [](Settings& to, std::string_view value) { to.pcap = parse_name(value, PATH_MAX); }},
    Option{"faults", Kind::text, "PLAN", false,
           "Inject faults, such as 'loss=1%,delay=2ms' or those in a file; implies --wire",
           [](Settings& to, std::string_view value) {
             if (value.empty()) refuse(EINVAL, "the plan is empty");
             to.faults = value;
           }},
    Option{"seed", Kind::text, "N", false, "Choose the random faults, and the schedule of --strict",
           [](Settings& to, std::string_view value) { to.seed = parse_count(value); }},
    Option{"trace", Kind::file, "FILE", false,
           "Record each request's life to this file, for `urnic view`",
           [](Settings& to, std::string_view value) { to.trace = parse_name(value, PATH_MAX); }},
    Option{"trace-limit", Kind::text, "MIB", false, "The trace's largest size (default: 256)",
           [](Settings& to, std::string_view value) {
             to.trace_limit_bytes = uint64_t{parse_16_bits(value, "a number of MiB")} << 20;
           }},
    Option{"strict", Kind::flag, "", false,
           "Take the harshest legal choices, and exit with status 66 on finding misuse",
           [](Settings& to, std::string_view value) { to.strict = parse_flag(value); }},
    Option{"strict-skip", Kind::list, "CHECKS", false, "With --strict: turn these checks off",
           [](Settings& to, std::string_view value) { to.strict_skip = value; }},
    Option{"stall-after", Kind::text, "TIME", false,
           "With --strict: look for a hang after so long with no progress (default: 10s)",
           [](Settings& to, std::string_view value) {
             to.stall_after = parse_duration(value, 24h);
             if (to.stall_after < 100ms) refuse(EINVAL, "'{}' is less than 100ms", value);
           }},
    Option{"suppressions", Kind::file, "FILE", false,
           "With --strict: silence the findings that this file lists",
           [](Settings& to, std::string_view value) {
             to.suppressions = parse_name(value, PATH_MAX);
           }},
    Option{"report", Kind::file, "FILE", false, "With --strict: write the findings as JSON",
           [](Settings& to, std::string_view value) { to.report = parse_name(value, PATH_MAX); }},
    Option{"shuffle", Kind::flag, "", false,
           "Land the bytes of each incoming WRITE out of order; implies --wire",
           [](Settings& to, std::string_view value) { to.shuffle = parse_flag(value); }},
    Option{"limit", Kind::list, "LIMITS", false,
           "Lower the adapter's limits, as in max_sge=2,max_qp=64",
           [](Settings& to, std::string_view value) { to.limits = value; }},
    Option{"without", Kind::list, "FEATURES", false, "Remove optional features, as in srq,atomics",
           [](Settings& to, std::string_view value) { to.without = value; }},
    Option{"no-short-path", Kind::flag, "", false,
           "Take every request through the general path: slower, with the same results",
           [](Settings& to, std::string_view value) { to.no_short_path = parse_flag(value); }},
    Option{"require-traffic", Kind::flag, "", false,
           "Exit with status 66 if the program succeeds but the adapter carried nothing",
           [](Settings& to, std::string_view value) { to.require_traffic = parse_flag(value); }},
    Option{"quiet", Kind::flag, "", false, "Print no explanations",
           [](Settings& to, std::string_view value) { to.quiet = parse_flag(value); }},
};

}  // namespace

std::span<const Option> options() { return all_options; }

std::string Option::variable() const {
  std::string variable = "URNIC_";
  for (const char letter : name) {
    variable += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  }
  return variable;
}

bool Settings::is_quiet() noexcept {
  const char* value = std::getenv("URNIC_QUIET");
  try {
    return value != nullptr && *value != '\0' && parse_flag(value);
  } catch (const std::exception&) {
    return false;
  }
}

Settings Settings::from_environment() {
  Settings settings;
  for (const Option& option : options()) {
    const char* value = std::getenv(option.variable().c_str());
    if (value == nullptr || *value == '\0') continue;
    try {
      option.store(settings, value);
    } catch (const Error& error) {
      refuse(error.code(), "{}: {}", option.variable(), error.what());
    }
  }
  if (const char* run = std::getenv(run_variable)) settings.run = std::strtoull(run, nullptr, 10);
  settings.is_on_pretend_host = std::getenv(host_file_variable) != nullptr;
  settings.devices = DeviceList(settings.device_options);
  settings = settings.for_device(0);
  if (settings.interface.empty() && settings.udp_port != roce_udp_port) {
    refuse(EINVAL, "--udp-port needs --interface; on one host, --fabric keeps jobs apart");
  }
  if (settings.devices.only_transport() == Transport::iwarp && settings.udp_port != roce_udp_port) {
    refuse(EINVAL, "--udp-port is for RoCE; iWARP uses the TCP port that the program asks for");
  }
  return settings;
}

Settings Settings::for_device(uint8_t index) const {
  Settings chosen = *this;
  chosen.device = index;
  chosen.transport = devices.transport(index);
  if (!device_options.interfaces.empty()) chosen.interface = device_options.interfaces.at(index);
  return chosen;
}

std::string Settings::interface_list() const {
  std::string list;
  for (const std::string& name : device_options.interfaces)
    list += (list.empty() ? "" : ",") + name;
  return list;
}

}  // namespace urnic::base
