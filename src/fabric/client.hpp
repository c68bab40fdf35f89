// A connection to the fabric's daemon.
#pragma once

#include <optional>
#include <vector>

#include "fabric/fabric.hpp"
#include "fabric/protocol.hpp"

namespace urnic::control {

struct Answer {
  Reply reply;
  std::vector<base::Descriptor> descriptors;
};

[[noreturn]] void refuse_for_silence();

// Returns nothing if the daemon is gone. Throws its refusal, or ETIMEDOUT if it does not answer.
std::optional<Answer> call(const base::Descriptor& connection, const Call& call,
                           std::span<const int> descriptors = {});

struct Introduction {
  base::Descriptor connection;
  Answer answer;
};

// Makes a connection's first call. Starts the daemon, as `program`, if none answers.
Introduction introduce(const base::Settings& settings, const std::string& program, Call first,
                       std::span<const int> descriptors = {});

}  // namespace urnic::control
