// The daemon's calls. Each gets one reply, and the daemon sends nothing else.
#pragma once

#include <array>

#include "adapter/cm/port_table.hpp"
#include "adapter/cm/qp_exchange.hpp"
#include "adapter/core/counters.hpp"
#include "adapter/transport/roce/udp/udp.hpp"
#include "base/identifiers.hpp"

namespace urnic::fabric {

enum class Command : uint8_t {
  // Keeps the daemon and its port for as long as the calling process lives, across exec.
  hold,
  // Carries the client's shared state. The reply carries its slot's sockets, IPv4 first.
  join,
  // The reply carries the shared state of the process in `slot`, or nothing.
  look_up,
  // The reply's text is the directory that replaces sysfs.
  locate_files,
  // The same, after bringing its counters up to date.
  locate_counters,
  // The reply has the totals of `run`, or with 0 of the whole fabric.
  count,
  // These bind and release a CM port. The reply to `bind` has the port's number.
  bind,
  release,
  // The reply's text lists the listeners' ports and addresses.
  list_listeners,
  // The steps of cm::QpExchangeTable. The reply to the first has the listener's TCP port, or 0.
  begin_qp_exchange,
  reply_qp_exchange,
  end_qp_exchange,
};

struct Call {
  Command command{};
  Slot slot{};
  Transport transport{};  // The client's, in its first call.
  std::array<uint8_t, 5> unused{};
  uint64_t run = 0;
  cm::Binding binding{};
  cm::QpExchange qp_exchange{};
  uint32_t sequence = 0;  // The reply repeats it, so that a late reply can be skipped.
  uint32_t also_unused = 0;
};

// Any other byte than 0 or 1 in a bool is undefined behaviour to read.
inline bool is_well_formed(const cm::Binding& binding) {
  const auto is_bool = [](const bool& flag) { return raw(bytes_of(flag).front()) <= 1; };
  return is_bool(binding.shares_port) && is_bool(binding.own_family_only) &&
         is_bool(binding.listens);
}

inline bool is_well_formed(const Call& call) {
  return is_well_formed(call.binding) && call.transport <= Transport::iwarp;
}

struct Reply {
  int32_t error = 0;  // An errno value, whose reason is the text.
  uint32_t processes = 0;
  uint32_t listeners = 0;
  uint16_t port = 0;
  uint16_t unused = 0;
  udp::SocketConfig config{};
  cm::QpExchange qp_exchange{};
  uint32_t sequence = 0;
  uint32_t also_unused = 0;
  core::Totals totals{};
  std::array<char, 512> text{};
};

// Padding would go to the kernel uninitialised, which valgrind reports as the program's error.
static_assert(std::has_unique_object_representations_v<Call> &&
              std::has_unique_object_representations_v<Reply>);

// A new daemon finds its listening socket here.
inline constexpr int inherited_listener = 3;

}  // namespace urnic::fabric
