#include "fabric/fabric.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"

namespace urnic::fabric {
namespace {

// FNV-1a. A hash makes any fabric's name fit a socket address and a file name.
uint64_t digest(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  return hash;
}

}  // namespace

Fabric::Fabric(const base::Settings& settings)
    : identity_(base::format("-{}-{:016x}", geteuid(),
                             digest(base::format("{}/{}/{}", settings.interface, settings.udp_port,
                                                 settings.fabric)))),
      name_(base::format("urnic-{}{}", protocol_version, identity_)) {}

std::string Fabric::slot_socket(Slot slot) const { return base::format("{}/{}", name_, raw(slot)); }

std::string Fabric::directory_name() const {
  // Abstract sockets belong to a network namespace, but files do not, so the name includes it.
  struct stat network {};
  stat("/proc/self/ns/net", &network);
  return base::format("{}-{:x}", name_, network.st_ino);
}

bool Fabric::is_used_by_another_protocol() const {
  const std::string any_slot = identity_ + '/';
  std::ifstream sockets("/proc/net/unix");
  for (std::string row; std::getline(sockets, row);) {
    if (row.find(any_slot) != std::string::npos && row.find(name_) == std::string::npos)
      return true;
  }
  return false;
}

}  // namespace urnic::fabric
