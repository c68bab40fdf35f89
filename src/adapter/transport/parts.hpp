// The parts of an adapter on which its transport stands.
#pragma once

#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/transport/direct/engine/channel_set.hpp"
#include "fabric/ports.hpp"

namespace urnic::runtime {

struct Parts {
  const base::Settings& settings;
  const faults::Plan& plan;
  const port::Host& host;
  nic::Nic& nic;
  base::Poller& poller;
  Membership& membership;
  Ports& ports;
  direct::Exchange& exchange;
};

}  // namespace urnic::runtime
