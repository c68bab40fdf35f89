#include "adapter/transport/direct/engine/channel_set.hpp"

namespace urnic::direct {

ChannelSet::ChannelSet(core::Nic& nic, fabric::SharedHeader& own_state)
    : nic_(nic), own_state_(own_state) {
  for (core::Shard& shard : nic.shards) of(shard).shard = &shard;
}

ShardChannels& ChannelSet::use(uint8_t shard) {
  used_ = std::max<size_t>(used_, shard + 1);
  return shards_[shard];
}

std::shared_ptr<OutboundChannel> ChannelSet::channel_to(Slot slot,
                                                        const fabric::PeerStatePtr& state,
                                                        const core::Shard& shard,
                                                        uint8_t peer_shard) {
  if (auto channel = of(shard).find(*state, peer_shard)) return channel;
  std::unique_ptr<PeerProcess> peer = connect(slot, state, {nic_.slot(), shard.index, peer_shard});
  if (!peer) return nullptr;
  auto channel = use(shard.index).add_outbound(slot, std::move(peer), peer_shard, nic_.scheduler);
  // Either progress thread may be asleep, and neither has asked for a doorbell on this channel.
  channel->end().ask_for_doorbell();
  channel->end().memory().responder.wants_doorbell.store(true);
  return channel;
}

// Only a shard that has had a queue has a lock.
void ChannelSet::add_inbound(const Hello& hello, std::unique_ptr<PeerProcess> peer) {
  const uint8_t shard = hello.responder_shard < nic_.shards_used() ? hello.responder_shard : 0;
  use(shard).add_inbound(std::make_unique<InboundChannel>(nic_, nic_.shards[shard], hello.slot,
                                                          std::move(peer), hello.requester_shard));
}

bool ChannelSet::progress() {
  bool worked = false;
  for (ShardChannels& shard : used()) worked |= shard.progress();
  return worked;
}

void ChannelSet::drain_known() {
  for (ShardChannels& shard : used()) shard.drain();
}

void ChannelSet::drain() {
  // A peer's first request may be in a channel that has not been accepted yet.
  accept_pending();
  drain_known();
}

void ChannelSet::drop_closed_channels() {
  for (ShardChannels& shard : used()) shard.drop_closed_channels();
}

bool ChannelSet::ask_for_doorbells() {
  bool is_new = false;
  for (ShardChannels& shard : used())
    shard.for_each_end([&](ChannelEnd& end) { is_new |= end.ask_for_doorbell(); });
  return is_new;
}

bool ChannelSet::set_ticking(bool is_ticking) {
  const bool was_ticking = own_state_.is_ticking.load(std::memory_order_relaxed);
  if (was_ticking != is_ticking) own_state_.is_ticking.store(is_ticking);
  return was_ticking;
}

bool ChannelSet::defer(const CopyInProgress& copy) noexcept {
  try {
    if (deferred_ != nullptr) deferred_->push_back(copy);
    return deferred_ != nullptr;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

bool ChannelSet::may_touch(const CopyInProgress& copy, base::Range addresses) const {
  const core::Grant& grant = nic_.keys.row(copy.key_row()).grant;
  return copy.key_row() == 0 || addresses == base::all_addresses ||
         !addresses.within({grant.host, grant.host + grant.length}).empty();
}

// A peer copies directly only after its first request has been served, so its channel is known.
void ChannelSet::wait_for_copies(CopyScope scope, base::Range addresses) {
  own_state_.withdrawals.store(own_state_.withdrawals.load() + 1);
  base::full_fence();
  for (ShardChannels& shard : used()) {
    shard.for_each_end([&](ChannelEnd& end) {
      const std::optional<CopyInProgress> copy = end.copy_within(scope);
      if (copy && may_touch(*copy, addresses) && !defer(*copy)) copy->wait();
    });
  }
}

void ChannelSet::wait_for_copies_now(base::Range pages) {
  auto* const deferred = std::exchange(deferred_, nullptr);
  wait_for_copies({}, pages);
  deferred_ = deferred;
}

void ChannelSet::wake_requesters() {
  for (ShardChannels& shard : used()) shard.wake_requesters();
}

}  // namespace urnic::direct
