// Starts the daemon from inside a program that must not notice.
#pragma once

#include "base/descriptor.hpp"
#include "base/settings.hpp"

namespace urnic::fabric {

// The daemon is not the caller's child, raises no SIGCHLD, and keeps none of its descriptors.
void launch_daemon(const base::Settings& settings, const std::string& program,
                   const base::Descriptor& listener);

}  // namespace urnic::fabric
