// The parts that all protocols use, and their shared step: transferring the bytes of a grant.
#pragma once

#include "zerocopy/memory/registry.hpp"
#include "zerocopy/progress/progress.hpp"

namespace urnic::zerocopy::detail {

struct Core {
  Core(Options chosen, Membership joined);

  // Checks that the mode reaches the peer, and registers the buffer if the mode needs that.
  Status prepare(Buffer& buffer, Rank peer, Mode mode);
  // Transfers the extents between `local` and the grant. `done` never runs inside this call.
  void transfer(Rank peer, Mode mode, Direction direction, Buffer local, const Grant& grant,
                Extents extents, Done done);
  // Transfers all of `local`, at `offset` in the grant.
  void transfer(Rank peer, Mode mode, Direction direction, const Buffer& local, const Grant& grant,
                uint64_t offset, Done done) {
    transfer(peer, mode, direction, local, grant, Extents{{0, offset, local.memory.size()}},
             std::move(done));
  }

  const Options options;
  Membership membership;
  const Job& job = membership.job;
  Registry registry;
  Scheduler scheduler;
  Network network;
  Progress progress;
};

}  // namespace urnic::zerocopy::detail
