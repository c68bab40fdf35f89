// Whether the port is up and the device works. Only a fault plan changes either.
#pragma once

#include <set>

#include "adapter/core/events.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::runtime {

class Health {
 public:
  Health(const faults::Plan& plan, core::Nic& nic, transport::WireTransport& wire);

  // The open device contexts, which get an async event for each change.
  std::set<core::EventSink*> listeners;

  bool port_is_up() const { return wire_.link_is_up(); }
  // Refuses with EIO after a fatal error.
  void require_working() const;

  // Counts a request that is being posted, and marks it if it is one that must fail.
  void inspect(core::SendWqe& wqe) {
    if (!plan_.requests.empty()) [[unlikely]]
      fail_if_planned(wqe);
  }

 private:
  void fail_if_planned(core::SendWqe& wqe);
  void schedule_next_event();
  void apply(faults::DeviceEvent::Kind kind);

  const faults::Plan& plan_;
  core::Nic& nic_;
  transport::WireTransport& wire_;
  Time opened_at_;
  size_t next_event_ = 0;
  uint64_t requests_ = 0;
  bool is_dead_ = false;
  base::Timer timer_;
};

}  // namespace urnic::runtime
