#include "fabric/fabric.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/text.hpp"

namespace urnic::fabric {
namespace {

std::string identity_of(std::string_view text) {
  return base::format("-{}-{:016x}", geteuid(), digest(std::as_bytes(std::span(text))));
}

}  // namespace

uint64_t digest(ConstBytes bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const std::byte byte : bytes) hash = (hash ^ raw(byte)) * 0x100000001b3;
  return hash;
}

std::string cluster_socket(const base::Settings& settings) {
  return base::format("urnic-hosts-{}{}", protocol_version, identity_of(settings.fabric));
}

Fabric::Fabric(const base::Settings& settings)
    : identity_(identity_of(
          base::format("{}/{}/{}", settings.interface_list(), settings.udp_port, settings.fabric))),
      name_(base::format("urnic-{}{}", protocol_version, identity_)),
      device_(settings.device) {}

std::string Fabric::slot_socket(Slot slot) const {
  return base::format("{}/{}/{}", name_, device_, raw(slot));
}

std::string Fabric::xrc_socket(base::FileId file) const {
  return base::format("{}-xrc/{}/{:x}/{:x}", name_, device_, file.device, file.inode);
}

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
