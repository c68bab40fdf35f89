#include "tools/cluster/namespaces.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <map>

#include "base/error.hpp"
#include "base/product.hpp"
#include "fabric/client.hpp"

namespace urnic::cluster {
namespace {

namespace fs = std::filesystem;

void write_own(const char* file, const std::string& text) {
  const std::string path = base::format("/proc/self/{}", file);
  const base::Descriptor opened(
      checked_in_namespace(open(path.c_str(), O_WRONLY | O_CLOEXEC), "open " + path));
  checked_in_namespace(static_cast<int>(write(opened.get(), text.data(), text.size())),
                       "write " + path);
}

// Nothing can be added to a folder of sysfs, so it is covered with one that has the same entries.
void add_to_folder(const fs::path& folder, const fs::path& root,
                   const std::vector<std::string>& names) {
  const base::Descriptor covered(
      base::checked(open(folder.c_str(), O_PATH | O_CLOEXEC), "open " + folder.native()));
  std::map<fs::path, fs::path> sources;
  for (const std::string& name : names) sources[name] = root / folder.relative_path() / name;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path name = entry.path().filename();
    sources.try_emplace(name, base::format("/proc/self/fd/{}", covered.get()) / name);
  }
  checked_in_namespace(mount("urnic", folder.c_str(), "tmpfs", 0, "mode=755"),
                       "cover " + folder.native());
  for (const auto& [name, source] : sources) {
    if (fs::is_symlink(source)) {
      fs::copy_symlink(source, folder / name);
    } else {
      fs::create_directory(folder / name);
      bind_mount(source, folder / name);
    }
  }
}

}  // namespace

int checked_in_namespace(int result, std::string_view action) {
  if (result >= 0) return result;
  if (errno != EPERM && errno != EACCES && errno != ENOSPC && errno != ENOSYS)
    base::throw_errno(action);
  base::refuse(
      errno,
      "cannot {}: {}\n"
      "  --hosts and --mount-sysfs need user namespaces, which are forbidden or restricted here\n"
      "  fix, as root on Ubuntu: sysctl -w kernel.apparmor_restrict_unprivileged_userns=0\n"
      "  fix, as root elsewhere: sysctl -w user.max_user_namespaces=16384 "
      "kernel.unprivileged_userns_clone=1\n"
      "  fix, in Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined "
      "--security-opt systempaths=unconfined",
      action, std::generic_category().message(errno));
}

void enter_user_namespace(int flags) {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  checked_in_namespace(unshare(CLONE_NEWUSER | flags), "make a user namespace");
  write_own("setgroups", "deny");
  write_own("uid_map", base::format("{0} {0} 1", user));
  write_own("gid_map", base::format("{0} {0} 1", group));
}

void make_mounts_private() {
  if (unshare(CLONE_NEWNS) != 0) enter_user_namespace(CLONE_NEWNS);
  checked_in_namespace(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr),
                       "make the mounts private");
}

void bind_mount(const fs::path& source, const fs::path& target) {
  checked_in_namespace(mount(source.c_str(), target.c_str(), nullptr, MS_BIND | MS_REC, nullptr),
                       "mount " + target.native());
}

void mount_device_files(const base::Settings& settings, const std::string& urnic) {
  const fs::path root =
      fabric::connect_to_daemon(settings, urnic, {fabric::Command::locate_mounted_files})
          .answer.reply.text.data();
  add_to_folder("/sys/class", root, {"infiniband", "infiniband_verbs"});
  add_to_folder("/sys/devices", root, {base::format("pci{}", pci_bus)});
}

}  // namespace urnic::cluster
