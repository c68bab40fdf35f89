// The directory that stands in for the devices' parts of /sys and /dev, laid out as in Linux.
#pragma once

#include <filesystem>

#include "adapter/core/counters.hpp"
#include "adapter/core/host.hpp"
#include "base/descriptor.hpp"

namespace urnic::daemon {

class DeviceFiles {
 public:
  // `digest` tells this list of devices from the fabric's others.
  DeviceFiles(const base::Settings& settings, uint64_t digest, const core::Conditions& conditions);

  const std::filesystem::path& path() const { return root_.path; }
  // It reaches the files from a container that has another /tmp.
  int descriptor() const { return descriptor_.get(); }
  uint8_t device_count() const { return static_cast<uint8_t>(devices_.size()); }

  // These two leave a file as it was if it cannot be written.
  void show(const core::Conditions& conditions) noexcept;
  void show(uint8_t device, const core::Totals& totals) noexcept;

  // Removes what a killed daemon of the same fabric left behind.
  static void remove_leftovers(const base::Settings& settings);

 private:
  struct Root {
    ~Root();

    std::filesystem::path path;
  };

  struct Device {
    std::string name;
    core::Host host;
    core::Totals totals{};
  };

  std::filesystem::path pci_folder(const Device& device) const;
  std::filesystem::path port_folder(const Device& device) const;
  // The links that lead to a device, and the folder that each leads to.
  std::vector<std::pair<std::filesystem::path, std::filesystem::path>> links_to(
      const Device& device) const;
  void write(const std::filesystem::path& file, std::string_view line) const;

  void add(const Device& device) const;
  void remove(const Device& device) const;
  void write_pci_function(const Device& device) const;
  void write_node(const Device& device) const;
  void write_port(const Device& device) const;
  void write_gids(const Device& device) const;
  void write_counters(const Device& device) const;

  Root root_;
  base::Descriptor descriptor_;
  std::vector<Device> devices_;
};

}  // namespace urnic::daemon
