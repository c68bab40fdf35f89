#include "fabric/daemon/survivors.hpp"

#include <fcntl.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/local_socket.hpp"
#include "base/memory_map.hpp"

namespace urnic::daemon {

std::optional<fabric::SharedStateView> state_of_holder(const fabric::Fabric& fabric,
                                                       Slot slot) try {
  const base::Descriptor socket = base::connect_locally(fabric.slot_socket(slot));
  if (!socket) return std::nullopt;
  const pid_t pid = base::peer_pid(socket);
  const std::string wanted = base::format("/memfd:{}", fabric::shared_state_label);
  for (const auto& entry : std::filesystem::directory_iterator(base::format("/proc/{}/fd", pid))) {
    std::error_code ignored;
    if (!read_symlink(entry, ignored).native().starts_with(wanted)) continue;
    fabric::SharedStateView state(base::open_file(entry.path().c_str(), O_RDONLY));
    if (state->pid == pid && state->device == fabric.device() && state->is_alive()) return state;
  }
  return std::nullopt;
} catch (const std::exception&) {
  return std::nullopt;
}

bool is_stopped(pid_t pid) {
  std::ifstream status(base::format("/proc/{}/status", pid));
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("State:"))
      return line.find(" stop") != std::string::npos || line.find("(stop") != std::string::npos;
  }
  return false;
}

}  // namespace urnic::daemon
