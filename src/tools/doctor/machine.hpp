// Checks what urnic needs from this machine. Nothing is sent beyond loopback.
#pragma once

#include "base/settings.hpp"
#include "tools/doctor/check_result.hpp"

namespace urnic::doctor {

CheckResult check_cross_memory_attach();
CheckResult check_udp_batches();
CheckResult check_steering();
CheckResult check_namespaces();
CheckResult check_socket_buffers();
// `urnic` is the program that can start a daemon.
CheckResult check_port(const base::Settings& settings, const std::string& urnic);

}  // namespace urnic::doctor
