// What the protocols stand on, and the one step that they all share: moving granted bytes.
#pragma once

#include "zerocopy/memory/registry.hpp"
#include "zerocopy/progress/driver.hpp"

namespace urnic::zerocopy::detail {

struct Core {
  Core(Options chosen, std::unique_ptr<Device> opened, Roster met);

  // Makes a buffer fit to move to or from the peer in this mode.
  Status prepare(Buffer& buffer, Rank peer, Mode mode);
  // Moves all of `local`, at `offset` in the grant. `done` is never called from inside.
  void move(Rank peer, Mode mode, Direction direction, Buffer local, const Grant& grant,
            uint64_t offset, Done done);

  const Options options;
  const std::unique_ptr<Device> device;
  const Roster roster;
  Registry registry;
  Scheduler scheduler;
  Network network;
  Driver driver;
};

}  // namespace urnic::zerocopy::detail
