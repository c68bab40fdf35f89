// The parts that all protocols use, and their shared step: transferring the bytes of a grant.
#pragma once

#include "zerocopy/memory/registry.hpp"
#include "zerocopy/progress/progress.hpp"

namespace urnic::zerocopy::detail {

struct Core {
  Core(Options chosen, std::unique_ptr<Device> opened, Job joined);

  // Checks that the mode reaches the peer, and registers the buffer if the mode needs that.
  Status prepare(Buffer& buffer, Rank peer, Mode mode);
  // Transfers all of `local`, at `offset` in the grant. `done` never runs inside this call.
  void transfer(Rank peer, Mode mode, Direction direction, Buffer local, const Grant& grant,
                uint64_t offset, Done done);

  const Options options;
  const std::unique_ptr<Device> device;
  const Job job;
  Registry registry;
  Scheduler scheduler;
  Network network;
  Progress progress;
};

}  // namespace urnic::zerocopy::detail
