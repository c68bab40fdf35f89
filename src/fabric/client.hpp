// A connection to the fabric's daemon.
#pragma once

#include <optional>
#include <vector>

#include "fabric/fabric.hpp"
#include "fabric/launch.hpp"
#include "fabric/protocol.hpp"

namespace urnic::fabric {

struct Answer {
  Reply reply;
  std::vector<base::Descriptor> descriptors;
};

[[noreturn]] void throw_daemon_timeout();

// Returns nothing if the daemon is gone. Throws the error that it replies, or ETIMEDOUT.
std::optional<Answer> call(const base::Descriptor& connection, const Call& call,
                           std::span<const int> descriptors = {});

// Starts no daemon. Without an answer within a second, all is taken to be well.
core::Conditions read_conditions(const base::Settings& settings) noexcept;

struct DaemonConnection {
  base::Descriptor connection;
  Answer answer;
};

// Makes a connection's first call. Starts the daemon, as `program`, if none answers.
DaemonConnection connect_to_daemon(const base::Settings& settings, const std::string& program,
                                   Call first, std::span<const int> descriptors = {});

}  // namespace urnic::fabric
