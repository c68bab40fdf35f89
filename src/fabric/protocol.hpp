// The daemon's calls. Each concerns one device, and gets one reply. Apart from those the daemon
// sends only notices.
#pragma once

#include <array>

#include "adapter/cm/port_table.hpp"
#include "adapter/cm/qp_exchange.hpp"
#include "adapter/core/conditions.hpp"
#include "adapter/core/counters.hpp"
#include "adapter/transport/roce/udp/udp.hpp"
#include "base/identifiers.hpp"
#include "fabric/published_text.hpp"

namespace urnic::fabric {

enum class Command : uint8_t {
  // Keeps the daemon and its port for as long as the calling process lives, across exec.
  hold,
  // Carries the client's shared state. The reply carries its slot's sockets, IPv4 first.
  join,
  // The reply carries the shared state of the process in `slot`, or nothing.
  look_up,
  // The reply carries the directory that replaces sysfs, and has its path as its text.
  locate_files,
  // The same, after bringing its counters up to date.
  locate_counters,
  // The same, for a directory that will be mounted. Its counters are then kept up to date.
  locate_mounted_files,
  // The reply has the totals of `run`, or with 0 of all runs. Its text has the device's names.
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
  // The reply has the TCP port of the listener on whichever device the route leads to, or 0.
  find_listener,
  // Applies `change`, and sends a notice to each process.
  change_condition,
  // Answers a notice. The reply carries new sockets if the device's address has changed.
  catch_up,
  // Sends a notice to the process in `slot`, which then publishes the snapshot of `inspection`.
  inspect,
};

// A message of this one byte says that the conditions have changed. It is sent again after each
// reply until the process has caught up, so one that comes before a reply may be skipped.
inline constexpr size_t notice_bytes = 1;

// Stands for every QP of the device.
inline constexpr Qpn all_qps = multicast_qpn;

struct Change {
  uint64_t generation = 0;  // Of the conditions that this is based on. Any other gives EAGAIN.
  uint64_t partitioned = 0;
  core::Condition condition{};
  Qpn failed_qp{};  // The QP to move to the error state, if any.
  uint32_t unused = 0;
};

struct Call {
  Command command{};
  Slot slot{};
  uint8_t device = 0;
  Inspection inspection{};
  std::array<uint8_t, 2> unused{};
  base::DeviceList devices{};  // The client's, in its first call.
  uint64_t run = 0;
  cm::Binding binding{};
  cm::QpExchange qp_exchange{};
  Change change{};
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
  return is_well_formed(call.binding) && call.devices.is_well_formed() &&
         call.device < base::max_devices && raw(call.inspection) < inspection_count;
}

struct Reply {
  int32_t error = 0;  // An errno value, whose reason is the text.
  uint32_t processes = 0;
  uint32_t listeners = 0;
  uint16_t port = 0;
  uint8_t devices = 0;  // How many the fabric's programs have had.
  Transport transport{};
  udp::SocketConfig config{};
  cm::QpExchange qp_exchange{};
  uint32_t sequence = 0;
  // These two are of `catch_up`. The second has a bit for each Inspection that is wanted.
  Qpn failed_qp{};
  uint32_t inspections = 0;
  // The rest but for the conditions is of `count`.
  uint32_t processes_ever = 0;
  int32_t lagging_pid = 0;  // A process that does not obey the latest conditions yet.
  uint32_t is_in_use = 0;   // Whether the fabric has any program now.
  Address address{};
  core::Totals totals{};
  core::Conditions conditions{};
  std::array<char, 512> text{};

  void set_text(std::string_view words) { words.copy(text.data(), text.size() - 1); }
};

// Padding would go to the kernel uninitialised, which valgrind reports as the program's error.
static_assert(std::has_unique_object_representations_v<Call> &&
              std::has_unique_object_representations_v<Reply>);

}  // namespace urnic::fabric
