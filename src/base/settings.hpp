// Every option, declared once: as a flag of `urnic run` and as a URNIC_* variable.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/device_list.hpp"
#include "base/time.hpp"

namespace urnic::base {

inline constexpr uint16_t roce_udp_port = 4791;
inline constexpr const char* run_variable = "URNIC_RUN";

struct Settings {
  // These three describe one of the devices: the first, unless for_device() has chosen another.
  uint8_t device = 0;
  Transport transport = Transport::roce;
  std::string interface;

  DeviceOptions device_options;
  DeviceList devices;
  unsigned hosts = 0;
  bool is_on_pretend_host = false;
  bool mount_sysfs = false;
  bool wire = false;
  bool map_memory = false;
  uint16_t udp_port = roce_udp_port;
  std::string fabric = "default";
  std::string pcap;
  std::string faults;  // A plan, or the file that holds one.
  std::optional<uint64_t> seed;
  std::string trace;
  uint64_t trace_limit_bytes = uint64_t{256} << 20;
  bool strict = false;
  Duration stall_after = 10s;
  std::string suppressions;
  std::string report;
  bool shuffle = false;
  // Lists, which core::Profile reads.
  std::string strict_skip;
  std::string limits;
  std::string without;
  bool no_short_path = false;
  bool require_traffic = false;
  bool quiet = false;
  uint64_t run = 0;  // Identifies the processes of one `urnic run` whose counters it checks.

  // Throws, with the variable's name, if one holds a bad value.
  static Settings from_environment();
  // Reads URNIC_QUIET alone, so it works even if another variable is bad.
  static bool is_quiet() noexcept;

  Settings for_device(uint8_t index) const;
  std::string_view device_name() const { return devices.name(device); }
  // The value of URNIC_INTERFACE.
  std::string interface_list() const;

  bool forces_wire() const { return wire || !pcap.empty() || !faults.empty() || shuffle; }
};

struct Option {
  enum class Kind : uint8_t { flag, text, file, list };

  std::string_view name;
  Kind kind;
  std::string_view value_name;
  bool chooses_fabric;
  std::string_view help;
  // Throws what is wrong with the value.
  void (*store)(Settings& settings, std::string_view value);

  std::string variable() const;
};

std::span<const Option> options();

}  // namespace urnic::base
