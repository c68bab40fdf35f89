#include "adapter/transport/direct/engine/shard_channels.hpp"

namespace urnic::direct {

// A responder offers half of a copy only while it serves a request.
bool ShardChannels::help(OutboundChannel& channel) const {
  if (!channel.end().help()) return false;
  shard->counters->add(core::Counter::direct_shared_copies);
  return true;
}

Polled ShardChannels::collect_short(OutboundChannel& channel) const {
  Polled result = help(channel) ? Polled::worked : Polled::nothing;
  return result |= channel.collect_short();
}

void ShardChannels::set_hot(size_t count) {
  hot_ = std::span(inbound_).first(count);
  next_cold_ = count != inbound_.size() ? &inbound_[count] : nullptr;
}

Polled ShardChannels::serve_cold() {
  std::swap(*next_cold_, inbound_[hot_.size()]);
  set_hot(hot_.size() + 1);
  return hot_.back()->serve_short(Expect::many);
}

Polled ShardChannels::poll_all_short() {
  Polled result = Polled::nothing;
  for (OutboundChannel* channel : std::span(active_)) {
    if (channel->is_busy()) result |= collect_short(*channel);
  }
  for (const auto& channel : inbound_) {
    if (channel->has_work()) result |= channel->serve_short(Expect::many);
  }
  return result;
}

bool ShardChannels::has_work() const {
  return std::ranges::any_of(inbound_, &InboundChannel::has_work) ||
         std::ranges::any_of(active_, &OutboundChannel::is_busy);
}

void ShardChannels::cool() {
  std::erase_if(active_, [](OutboundChannel* channel) { return channel->deactivate_if_idle(); });
  if (inbound_.size() <= always_hot) return;
  size_t hot = hot_.size();
  for (size_t index = hot; index-- > 0;) {
    if (!inbound_[index]->take_was_used()) std::swap(inbound_[index], inbound_[--hot]);
  }
  if (hot != hot_.size()) set_hot(hot);
}

std::shared_ptr<OutboundChannel> ShardChannels::find(const fabric::PeerState& peer,
                                                     uint8_t peer_shard) const {
  for (const auto& [slot, channel] : outbound_) {
    const ChannelEnd& end = channel->end();
    if (&end.shared_state() == &peer && end.peer_shard() == peer_shard && !end.closed())
      return channel;
  }
  return nullptr;
}

std::shared_ptr<OutboundChannel> ShardChannels::add_outbound(Slot slot,
                                                             std::unique_ptr<PeerProcess> peer,
                                                             uint8_t peer_shard,
                                                             const base::Scheduler& clock) {
  active_.reserve(std::bit_ceil(outbound_.size() + 1));
  auto channel = std::make_shared<OutboundChannel>(std::move(peer), peer_shard, clock, active_);
  outbound_.emplace_back(slot, channel);
  link();
  return channel;
}

void ShardChannels::add_inbound(std::unique_ptr<InboundChannel> channel) {
  inbound_.push_back(std::move(channel));
  link();
}

void ShardChannels::link() {
  set_hot(inbound_.size());
  latest_to_ = {};
  for (const auto& [slot, channel] : outbound_) {
    OutboundChannel* earlier = std::exchange(latest_to_[raw(slot)], channel.get());
    const bool is_same_peer =
        earlier != nullptr && &earlier->end().shared_state() == &channel->end().shared_state();
    channel->next_to_same_peer = is_same_peer ? earlier : nullptr;
    channel->acknowledge_from(nullptr);
  }
  for (const auto& channel : inbound_) {
    const ChannelEnd& end = channel->end();
    OutboundChannel* reverse =
        end.closed() ? nullptr : find(end.shared_state(), end.peer_shard()).get();
    channel->set_reverse(reverse);
    if (reverse != nullptr) reverse->acknowledge_from(&channel->consumed());
  }
}

bool ShardChannels::progress() {
  bool worked = false;
  for (OutboundChannel* channel : std::span(active_)) {
    if (!channel->is_busy()) continue;
    worked |= help(*channel);
    worked |= channel->collect();
  }
  for (const auto& channel : inbound_) worked |= channel->progress();
  return worked;
}

void ShardChannels::drain() {
  for (const auto& [slot, channel] : outbound_) {
    if (channel->is_busy()) channel->collect();
  }
  for (const auto& channel : inbound_) channel->drain();
}

void ShardChannels::drop_closed_channels() {
  const auto is_closed = [](const auto& channel) { return channel->end().closed(); };
  for (const auto& channel : inbound_)
    if (is_closed(channel)) channel->drain();
  for (const auto& [slot, channel] : outbound_)
    if (is_closed(channel)) channel->abandon();
  std::erase_if(active_, is_closed);
  const size_t dropped =
      std::erase_if(inbound_, is_closed) +
      std::erase_if(outbound_, [&](const auto& each) { return is_closed(each.second); });
  if (dropped != 0) link();
}

void ShardChannels::wake_requesters() const {
  for (const auto& channel : inbound_) channel->end().peer().send_doorbell();
}

}  // namespace urnic::direct
