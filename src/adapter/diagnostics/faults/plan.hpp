// A fault plan: what `--faults` asks for. docs/faults.md gives the format.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace urnic::faults {

inline constexpr unsigned plan_version = 1;
inline constexpr size_t max_plan_bytes = 64 * 1024;

// Each process counts `nth` for itself, from 1.
struct PacketDrop {
  uint8_t opcode;
  uint64_t nth;
};

struct CallFailure {
  std::string function;
  uint64_t nth;
  int error;
};

struct RequestFailure {
  ibv_wc_status status;
  uint64_t nth;
};

struct DeviceEvent {
  enum class Kind : uint8_t { port_down, port_up, fatal };

  Kind kind;
  Duration after;  // Since the process opened the device.
};

struct Plan {
  // The probability of each fault, for each packet that a process sends.
  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  double ecn = 0;
  double reset = 0;
  uint64_t reset_at = 0;  // The FPDU that resets its connection, or 0.
  Duration delay{};
  size_t buffer_bytes = 0;  // 0 leaves the socket's receive buffer as it is.

  std::vector<PacketDrop> drops;
  std::vector<CallFailure> calls;
  std::vector<RequestFailure> requests;
  std::vector<DeviceEvent> device_events;  // Earliest first.

  // Its items on one line, which needs no file and fits any environment.
  std::string text = base::format("version={}", plan_version);

  bool is_random() const { return loss + reorder + duplicate + corrupt + ecn + reset > 0; }
  bool harms_packets() const { return is_random() || delay != 0ns; }

  // Throws EINVAL, with the line and the cause, for a mistake or a fault that `transport` lacks.
  static Plan parse(std::string_view text, std::optional<Transport> transport = {});
  // The same for more items, which replace those of the same name.
  void add(std::string_view lines, std::optional<Transport> transport);
};

// The plan that an option's value is, or names as a file. An empty value gives an empty plan.
Plan load_plan(const std::string& value, std::optional<Transport> transport = {});

// Each process of a run has its own seed for each device.
inline uint64_t seed_for(const base::Settings& settings, Slot slot) {
  return settings.seed.value_or(0) ^ uint64_t { raw(slot) } << 56 ^
         uint64_t { settings.device } << 48;
}

}  // namespace urnic::faults
