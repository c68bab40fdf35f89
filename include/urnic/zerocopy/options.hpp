// A node's options, and its report of the resources that it uses.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#include "urnic/zerocopy/result.hpp"

namespace urnic::zerocopy {

struct Options {
  // The local IP address whose adapter to use, or several with commas between them. Empty:
  // URNIC_ZEROCOPY_ADDRESS, or those found first.
  std::string address{};
  // The mode for every peer. Automatic: URNIC_ZEROCOPY_MODE, or chosen for each peer.
  Mode mode = Mode::automatic;

  // The eager limit: up to this size, data is copied along with its message. At most 65,536.
  std::size_t eager_bytes = 8192;
  // A broadcast is forwarded in chunks of this size.
  std::size_t chunk_bytes = 1 << 20;
  // To how many other hosts a rank forwards a broadcast, and to how many processes of its own host.
  int fan_out = 2;
  int local_fan_out = 8;

  // What one peer can make this node hold, in unreceived messages and again in unhandled calls.
  std::size_t window_bytes = 256 << 10;
  // How many operations may wait for one peer's window.
  std::size_t queue_limit = 65536;
  // The memory that this node provides for arriving calls.
  std::size_t library_bytes = 256 << 20;

  std::size_t pool_bytes = 1 << 20;
  std::size_t cache_entries = 64;
  std::size_t cache_bytes = 1 << 30;

  // How long a wait polls before it sleeps. If the host has more ranks than cores, it also yields.
  std::chrono::microseconds spin_time{1000};
  // After this much silence, another host counts as dead.
  std::chrono::milliseconds peer_timeout{10'000};
  std::chrono::milliseconds join_timeout{60'000};

  // Without an address, up to this many adapters share long transfers, and stand in for each other.
  // 0: URNIC_ZEROCOPY_ADAPTERS, or what `urnic run --adapters` gives, or 1.
  int adapters = 0;
  // How many clients a server has at most at one time.
  int max_clients = 1024;
};

struct Usage {
  std::size_t registrations = 0;  // MRs of the program's memory, the cached ones included.
  std::size_t cached_registrations = 0;
  std::size_t connections = 0;
  std::size_t window_bytes = 0;   // Held for all peers together.
  std::size_t library_bytes = 0;  // Provided for calls and broadcasts that are not yet handled.
};

}  // namespace urnic::zerocopy
