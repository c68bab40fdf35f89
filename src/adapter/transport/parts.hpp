// The parts of an adapter on which its transport stands.
#pragma once

#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/transport/direct/engine/channel_set.hpp"
#include "fabric/ports.hpp"

namespace urnic::transport {

struct Parts {
  const base::Settings& settings;
  const faults::Plan& plan;
  const core::Host& host;
  core::Nic& nic;
  base::Poller& poller;
  fabric::Membership& membership;
  fabric::Ports& ports;
  direct::ChannelSet& channels;
};

}  // namespace urnic::transport
