// What `urnic fault` and the real links have done to a host's devices. The daemon keeps it, and
// each process has a copy.
#pragma once

#include "base/address.hpp"
#include "base/device_list.hpp"

namespace urnic::core {

// Plain data, since it is sent between processes. The flags are 0 or 1.
struct Condition {
  Address address{};  // The IPv4 address in place of the device's first one, or all zeroes.
  // Counts the fatal errors and removals, so that a process cannot miss one that has been undone.
  uint8_t failures = 0;
  uint8_t is_fatal = 0;
  uint8_t is_removed = 0;
  uint8_t port_is_down = 0;
  uint8_t link_is_down = 0;  // The interface's own.
  uint8_t gids_have_moved = 0;
  std::array<char, 106> plan{};  // Items of a fault plan, such as "loss=1%".

  bool has_failed() const { return is_fatal != 0 || is_removed != 0; }
  bool is_up() const { return !has_failed() && port_is_down == 0 && link_is_down == 0; }
  std::string_view plan_text() const { return {plan.data(), strnlen(plan.data(), plan.size())}; }

  bool operator==(const Condition&) const = default;
};

struct Conditions {
  uint64_t generation = 0;   // Counts the changes.
  uint64_t partitioned = 0;  // The pretend hosts that this one cannot reach, by base::host_bit().
  std::array<Condition, base::max_devices> devices{};
};

}  // namespace urnic::core
