// Messages and descriptors between processes of one user. Names are abstract: they belong to the
// network namespace, need no directory and vanish with their owner.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace urnic::base {

// Returns no descriptor if the name is taken.
Descriptor listen_locally(std::string_view name);

// Only a stopped process takes this long to answer.
inline constexpr std::chrono::seconds socket_timeout{10};

// Returns no descriptor if nobody listens. Throws if the listener is another user's. Each wait on
// the socket ends after `socket_timeout`.
Descriptor connect_locally(std::string_view name);

// Returns no descriptor if no connection is pending. Closes the connections of other users.
Descriptor accept_locally(const Descriptor& listener);

// The other end's pid as this process sees it: 0 if it is outside our PID namespace.
pid_t peer_pid(const Descriptor& socket);

enum class Wait : bool { no, yes };

// Returns false if the other end is gone, or has no room and `wait` is no.
bool send_message(const Descriptor& socket, ConstBytes message, Wait wait,
                  std::span<const int> descriptors = {});

struct Received {
  size_t size = 0;  // 0 once the other end is gone.
  std::vector<Descriptor> descriptors;
};

// Returns nothing if no message is there, or none came in time.
std::optional<Received> receive_message(const Descriptor& socket, Bytes into, Wait wait);

}  // namespace urnic::base
