// All of a process's channels: polls them, and drops those that have closed.
#pragma once

#include "adapter/transport/direct/engine/inbound.hpp"
#include "adapter/transport/direct/engine/outbound.hpp"

namespace urnic::direct {

class ChannelSet {
 public:
  // The channel to the owner of `state`, or null if none can be opened.
  std::shared_ptr<OutboundChannel> channel_to(Slot slot, const fabric::SharedStatePtr& state);

  // Returns whether anything happened.
  bool progress();
  // Handles all that local peers have sent or answered so far.
  void drain();
  void drop_closed_channels();

  // Returns whether any channel had no such request yet.
  bool ask_for_doorbells();
  // Returns once no local peer is in a copy that it began before the call.
  void wait_for_copies();
  // Wakes each local peer that sends to this process, so that it reads our shared state again.
  void wake_requesters();

 protected:
  explicit ChannelSet(core::Nic& nic) : nic_(nic) {}
  ~ChannelSet() = default;

  // Returns null if the peer cannot be reached.
  virtual std::unique_ptr<PeerProcess> connect(Slot slot, const fabric::SharedStatePtr& state) = 0;
  // Calls add_inbound() for each channel that a peer has opened.
  virtual void accept_pending() = 0;
  void add_inbound(Slot slot, std::unique_ptr<PeerProcess> peer) {
    inbound_.push_back(std::make_unique<InboundChannel>(nic_, slot, std::move(peer)));
  }

  core::Nic& nic_;

 private:
  std::vector<std::unique_ptr<InboundChannel>> inbound_;
  std::vector<std::shared_ptr<OutboundChannel>> outbound_;
};

}  // namespace urnic::direct
