// The parts of an adapter on which its transport stands.
#pragma once

#include "direct/exchange.hpp"
#include "faults/plan.hpp"
#include "runtime/ports.hpp"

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
