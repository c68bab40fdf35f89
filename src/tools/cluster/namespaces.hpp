// User and mount namespaces, which let any user make hosts and change what /sys shows.
#pragma once

#include <filesystem>

#include "base/settings.hpp"

namespace urnic::cluster {

// Moves this process into a new user namespace, as the same user, and into the others that `flags`
// name as for unshare. Where that is forbidden, the error says how to allow it.
void enter_user_namespace(int flags);

// Passes a system call's result on. A failure is taken for a restriction on user namespaces.
int checked_in_namespace(int result, std::string_view action);

// Gives this process mounts of its own, which the machine's do not see.
void make_mounts_private();

void bind_mount(const std::filesystem::path& source, const std::filesystem::path& target);

// Shows the devices' files in /sys. It needs private mounts, and a daemon that is being held.
void mount_device_files(const base::Settings& settings, const std::string& urnic);

}  // namespace urnic::cluster
