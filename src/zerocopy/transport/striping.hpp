// Spreads a transfer over a peer's rails, and moves a stripe to another when its rail fails.
#pragma once

#include "zerocopy/base/scheduler.hpp"
#include "zerocopy/transport/peer.hpp"

namespace urnic::zerocopy::detail {

class Striping {
 public:
  Striping(PeerTable& peers, Scheduler& scheduler) : peers_(peers), scheduler_(scheduler) {}

  // `done` never runs inside this call.
  void transfer(Rank rank, Transfer request);

 private:
  // The transfer without its extents, and how its stripes have fared.
  struct Whole {
    Rank rank;
    Transfer request;
    size_t stripes_left = 0;
    Status status = Status::ok;
  };

  void post(const std::shared_ptr<Whole>& whole, const Extents& stripe);
  static void end_stripe(Whole& whole, Status status);

  PeerTable& peers_;
  Scheduler& scheduler_;
};

}  // namespace urnic::zerocopy::detail
