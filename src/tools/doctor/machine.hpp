// Tries what urnic needs from this machine. Nothing is sent beyond loopback.
#pragma once

#include "base/settings.hpp"
#include "tools/doctor/check_result.hpp"

namespace urnic::doctor {

Verdict try_cross_memory_attach();
Verdict try_udp_batches();
Verdict try_socket_buffers();
// `urnic` is the program that can start a daemon.
Verdict try_port(const base::Settings& settings, const std::string& urnic);

}  // namespace urnic::doctor
