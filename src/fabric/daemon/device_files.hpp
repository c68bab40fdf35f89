// The directory that replaces /sys/class/infiniband and /dev/infiniband.
#pragma once

#include <filesystem>

#include "adapter/core/counters.hpp"
#include "adapter/core/host.hpp"
#include "fabric/fabric.hpp"

namespace urnic::daemon {

class DeviceFiles {
 public:
  DeviceFiles(const fabric::Fabric& fabric, const core::Host& host, Transport transport);
  DeviceFiles(const DeviceFiles&) = delete;
  ~DeviceFiles();

  const std::filesystem::path& root() const { return root_; }

  // Writes the counter files.
  void show(const core::Totals& totals) const;

  // Removes what a killed daemon of the same fabric left behind.
  static void remove_leftovers(const fabric::Fabric& fabric);

 private:
  std::filesystem::path root_;
};

}  // namespace urnic::daemon
