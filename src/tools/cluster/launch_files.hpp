// The files and variables by which programs and launchers find the pretend hosts.
#pragma once

#include "tools/cluster/cluster.hpp"

namespace urnic::cluster {

// Gives the caller's host a /dev/shm of its own, with the host file and the launch agent in it, and
// adds the hosts' names to its /etc/hosts.
void mount_launch_files(unsigned hosts, const std::string& urnic);

// The variables of a process on a host. They leave alone what the environment tells MPI.
Variables host_variables(unsigned devices);

}  // namespace urnic::cluster
