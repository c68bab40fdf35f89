// All of a process's channels: opens them, accepts them, runs them, and drops those that close.
#pragma once

#include <list>

#include "adapter/transport/direct/engine/inbound.hpp"
#include "adapter/transport/direct/engine/outbound.hpp"
#include "base/listener.hpp"
#include "fabric/fabric.hpp"

namespace urnic::direct {

class ChannelSet {
 public:
  // `listener` holds this process's slot, and `board` is its noticeboard.
  ChannelSet(core::Nic& nic, base::Poller& poller, const fabric::Fabric& fabric,
             base::Descriptor listener, const base::Descriptor& shared_state, bool quiet);

  // The channel to the owner of `board`, or null if it cannot be had.
  std::shared_ptr<OutboundChannel> channel_to(Slot slot, const SharedStatePtr& shared_state);

  // Returns whether anything happened.
  bool progress();
  // Takes in all that neighbours have sent or answered so far.
  void drain();
  // After the poller has run.
  void drop_closed_channels();
  // Returns whether that is news to any neighbour.
  bool ask_for_doorbells();

  // Returns once no neighbour is in a copy that it began before the call.
  void wait_for_copies();
  // Has each neighbour that sends to us look at our noticeboard again.
  void wake_requesters();

 private:
  void welcome(base::Descriptor socket);
  void greet_callers();
  void greet(base::Watch& caller);

  core::Nic& nic_;
  base::Poller& poller_;
  const fabric::Fabric& fabric_;
  const base::Descriptor& shared_state_;
  bool quiet_;
  base::Listener listener_;
  std::list<base::Watch> callers_;  // Connected, but yet to say hello.
  std::vector<std::unique_ptr<InboundChannel>> inbound_;
  std::vector<std::shared_ptr<OutboundChannel>> outbound_;
};

}  // namespace urnic::direct
