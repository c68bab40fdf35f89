// Finds out whether the next hop towards an address answers ARP or neighbour discovery.
//
// Only root may ask the kernel to resolve a neighbour. So this sends an empty datagram to the
// discard port, which stays in its socket's queue until the next hop has answered.
#pragma once

#include <functional>

#include "adapter/core/host.hpp"
#include "base/descriptor.hpp"
#include "base/scheduler.hpp"

namespace urnic::transport {

class NextHopProbe {
 public:
  // A timer calls `on_result` with 0, ETIMEDOUT, or the errno value of a missing route.
  NextHopProbe(base::Scheduler& scheduler, const core::Host& host, const Address& destination,
               Duration timeout, std::function<void(int)> on_result);

 private:
  void look();
  bool has_failed_here() const;

  base::Scheduler& scheduler_;
  const core::Host& host_;
  std::function<void(int)> on_result_;
  base::Descriptor socket_;
  Time deadline_;
  Duration interval_ = 50us;
  int route_error_ = 0;
  bool has_left_queue_ = false;
  base::Timer timer_;
};

}  // namespace urnic::transport
