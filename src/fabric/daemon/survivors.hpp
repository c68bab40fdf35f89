// The processes that have outlived the fabric's previous daemon, and have not joined this one yet.
// One that is stopped cannot speak for itself, so the daemon reads its shared state through /proc.
#pragma once

#include <map>
#include <optional>

#include "fabric/fabric.hpp"
#include "fabric/shared_state.hpp"

namespace urnic::daemon {

using Survivors = std::map<Slot, fabric::SharedStateView>;

// The shared state of the process that holds the slot, if there is one and it can be read.
std::optional<fabric::SharedStateView> state_of_holder(const fabric::Fabric& fabric, Slot slot);

bool is_stopped(pid_t pid);

}  // namespace urnic::daemon
