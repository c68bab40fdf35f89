#include "adapter/transport/direct/engine/channel_set.hpp"

namespace urnic::direct {

std::shared_ptr<OutboundChannel> ChannelSet::channel_to(Slot slot,
                                                        const fabric::SharedStatePtr& state) {
  for (const auto& channel : outbound_) {
    if (channel->end().peer().state == state && !channel->end().closed()) return channel;
  }
  std::unique_ptr<PeerProcess> peer = connect(slot, state);
  if (!peer) return nullptr;
  const auto& channel = outbound_.emplace_back(std::make_shared<OutboundChannel>(std::move(peer)));
  // Either progress thread may be asleep, and neither has asked for a doorbell on this channel.
  channel->end().ask_for_doorbell();
  channel->end().memory().responder.wants_doorbell.store(true);
  return channel;
}

bool ChannelSet::progress() {
  bool worked = false;
  const auto run = [&](auto& channel) {
    if (channel.end().help()) {
      nic_.counters.add(core::Counter::direct_shared_copies);
      worked = true;
    }
    worked |= channel.progress();
  };
  for (const auto& channel : inbound_) run(*channel);
  for (const auto& channel : outbound_) {
    // A responder offers half of a copy only while it serves a request.
    if (channel->is_busy()) run(*channel);
  }
  return worked;
}

void ChannelSet::drain() {
  // A peer's first request may be in a channel that has not been accepted yet.
  accept_pending();
  for (const auto& channel : inbound_) channel->drain();
  for (const auto& channel : outbound_) channel->progress();
}

void ChannelSet::drop_closed_channels() {
  for (const auto& channel : inbound_)
    if (channel->end().closed()) channel->drain();
  std::erase_if(inbound_, [](const auto& channel) { return channel->end().closed(); });
  for (const auto& channel : outbound_)
    if (channel->end().closed()) channel->abandon();
  std::erase_if(outbound_, [](const auto& channel) { return channel->end().closed(); });
}

bool ChannelSet::ask_for_doorbells() {
  bool is_new = false;
  for (const auto& channel : inbound_) is_new |= channel->end().ask_for_doorbell();
  for (const auto& channel : outbound_) is_new |= channel->end().ask_for_doorbell();
  return is_new;
}

// A peer copies directly only after its first request has been served, so its channel is known.
void ChannelSet::wait_for_copies() {
  base::full_fence();
  for (const auto& channel : inbound_) channel->end().wait_for_copy();
  for (const auto& channel : outbound_) channel->end().wait_for_copy();
}

void ChannelSet::wake_requesters() {
  for (const auto& channel : inbound_) channel->end().peer().send_doorbell();
}

}  // namespace urnic::direct
