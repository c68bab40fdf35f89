// Reading the files that stand in for sysfs.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <unistd.h>

#include "adapter/abi/sysfs/redirect.hpp"
#include "adapter/abi/verbs/call.hpp"
#include "fabric/client.hpp"

using namespace urnic;

// The daemon may have changed since the last call, and the program may not have opened the device.
int urnic_locate_device_files(const char* wanted) noexcept try {
  using fabric::Command;
  const bool counts = std::strstr(wanted, "counters") != nullptr;
  fabric::Answer answer =
      fabric::connect_to_daemon(base::Settings::from_environment(), fabric::daemon_program(),
                                {counts ? Command::locate_counters : Command::locate_files})
          .answer;
  return answer.descriptors.empty() ? -1 : answer.descriptors.front().release();
} catch (const std::exception&) {
  return -1;
}

URNIC_EXPORT const char* ibv_get_sysfs_path() { return "/sys"; }

// Returns the length of the text, without its final newline, or -1.
URNIC_EXPORT int ibv_read_sysfs_file(const char* folder, const char* name, char* text,
                                     size_t size) {
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s/%s", folder, name);
  const base::Descriptor file(open(path.data(), O_RDONLY | O_CLOEXEC));
  ssize_t length = file ? read(file.get(), text, size) : -1;
  if (length > 0 && text[length - 1] == '\n') --length;
  if (length < 0 || static_cast<size_t>(length) == size) return -1;
  text[length] = '\0';
  return static_cast<int>(length);
}
