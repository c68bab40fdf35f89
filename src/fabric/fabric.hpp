// The names by which the processes of one fabric find each other.
#pragma once

#include <string>

#include "base/identifiers.hpp"
#include "base/memory_map.hpp"
#include "base/settings.hpp"

namespace urnic::fabric {

// Covers the daemon's messages and all shared memory. Each version has fabrics of its own.
inline constexpr unsigned protocol_version = 8;

// One for each user, network namespace, fabric, list of interfaces, port and protocol version.
class Fabric {
 public:
  explicit Fabric(const base::Settings& settings);

  uint8_t device() const { return device_; }
  const std::string& daemon_socket() const { return name_; }
  // A process holds its slot by listening on this name, and its local peers connect to it.
  // Each device has slots of its own.
  std::string slot_socket(Slot slot) const;
  // The socket of the process that keeps the targets of the XRC domain that `file` names.
  std::string xrc_socket(base::FileId file) const;
  // The name of the directory that replaces sysfs.
  std::string directory_name() const;

  // Whether a process holds a slot under the same names, but with another protocol version.
  bool is_used_by_another_protocol() const;

 private:
  std::string identity_;  // What follows the version in each name. No release may change its form.
  std::string name_;
  uint8_t device_;
};

// FNV-1a. A hash makes any text fit a socket's address and a file's name.
uint64_t digest(ConstBytes bytes);

// The socket of the process that holds a fabric's pretend hosts.
std::string cluster_socket(const base::Settings& settings);

}  // namespace urnic::fabric
