// The names by which the processes of one fabric find each other.
#pragma once

#include <string>

#include "base/identifiers.hpp"
#include "base/settings.hpp"

namespace urnic::control {

// Covers the daemon's messages and all shared memory. Builds that differ in it never meet.
inline constexpr unsigned protocol_version = 2;

// One for each user, network namespace, fabric, interface, port and protocol version.
class Fabric {
 public:
  explicit Fabric(const base::Settings& settings);

  const std::string& daemon_socket() const { return name_; }
  // A process holds its slot by listening here, and its neighbours connect to that.
  std::string slot_socket(Slot slot) const;
  // The name of the directory that stands in for sysfs.
  std::string directory_name() const;

 private:
  std::string name_;
};

}  // namespace urnic::control
