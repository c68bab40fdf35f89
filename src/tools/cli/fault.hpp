// `urnic fault`: changes a running fabric.
#pragma once

#include <string>
#include <vector>

namespace urnic::cli {

struct Fault {
  enum class Kind : uint8_t {
    port_down,
    port_up,
    fatal,
    remove,
    restore,
    gid_change,
    address,
    qp_error,
    partition,
    heal,
    // This and all later ones are items of a fault plan.
    loss,
    delay,
    reorder,
    duplicate,
    corrupt,
    ecn,
    reset,
  };

  Kind kind;
  std::string value;
};

// Refuses a fault that is unknown, or whose value is wrong for any device.
std::vector<Fault> parse_faults(const std::vector<std::string>& words);

// `target` is DEVICE, HOST/DEVICE or HOST. Returns once every process of the fabric obeys them.
void inject_faults(const std::string& target, const std::vector<Fault>& faults);

}  // namespace urnic::cli
