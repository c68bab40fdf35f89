// What this process's threads are blocked in, as /proc shows it, and what else could wake them.
#pragma once

#include <optional>

#include "adapter/diagnostics/snapshot.hpp"

namespace urnic::snapshot {

// The program's threads. Without /proc there are none.
std::vector<Thread> own_threads();
std::vector<Socket> own_sockets();
// Whether there is a shared mapping besides urnic's own and the `trace` file.
bool has_shared_memory(const std::string& trace);

// Nothing unless the thread is blocked in a system call.
std::optional<uint64_t> stack_pointer_of(pid_t thread);

}  // namespace urnic::snapshot
