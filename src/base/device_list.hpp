// The devices that a program sees: how many, their names and transports, and what they imitate.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/identifiers.hpp"

namespace urnic::base {

inline constexpr unsigned max_devices = 16;

// What --like takes. core/models.hpp has their limits and GID tables.
enum class Model : uint8_t { urnic, connectx, rxe, e810, siw };
inline constexpr std::array<std::string_view, 5> model_names{"urnic", "connectx", "rxe", "e810",
                                                             "siw"};

// The options that describe the devices, as they were given.
struct DeviceOptions {
  unsigned count = 0;  // 0 without --adapters.
  Model model = Model::urnic;
  std::vector<std::string> interfaces;
  std::vector<Transport> transports;
  std::vector<std::string> names;
};

// Plain data, since it is sent to the daemon.
class DeviceList {
 public:
  static constexpr size_t max_name_bytes = 31;

  // One device, urnic0.
  DeviceList() : names_{{{"urnic0"}}} {}
  // Refuses options that contradict each other.
  explicit DeviceList(const DeviceOptions& options);

  uint8_t size() const { return size_; }
  Model model() const { return model_; }
  Transport transport(uint8_t device) const { return transports_[device]; }
  std::string_view name(uint8_t device) const { return names_[device].data(); }
  // The transport of all the devices, if they have the same.
  std::optional<Transport> only_transport() const;

  // For one that another process has sent.
  bool is_well_formed() const;

 private:
  uint8_t size_ = 1;
  Model model_ = Model::urnic;
  std::array<Transport, max_devices> transports_{};
  std::array<std::array<char, max_name_bytes + 1>, max_devices> names_{};
};

// Refuses a name that is no good as a folder of sysfs, or in a list.
std::string parse_device_name(std::string_view text);

}  // namespace urnic::base
