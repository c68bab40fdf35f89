// The channels of one shard. A poll looks at those that are in use, and at one of the others.
#pragma once

#include "adapter/transport/direct/engine/inbound.hpp"

namespace urnic::direct {

class alignas(false_sharing_bytes) ShardChannels {
 public:
  core::Shard* shard = nullptr;

  // These need the shard's lock.

  // Whether poll_short() would do anything. If not, this counts as the poll.
  [[gnu::always_inline]] bool has_news() {
    for (OutboundChannel* channel : active_) {
      if (channel->is_due()) return true;
      channel->count_poll();
    }
    for (const auto& channel : hot_) {
      if (channel->has_work()) return true;
    }
    return next_cold_ != nullptr && cold_has_work();
  }
  [[gnu::always_inline]] Polled poll_short(Expect expect) {
    Polled result = Polled::nothing;
    for (OutboundChannel* channel : std::span(active_)) {
      if (channel->is_due()) result |= collect_short(*channel);
      channel->count_poll();
    }
    for (const auto& channel : std::span(hot_)) {
      if (channel->has_work()) result |= channel->serve_short(expect);
    }
    if (next_cold_ != nullptr && cold_has_work()) [[unlikely]]
      result |= serve_cold();
    return result;
  }
  // The same for every channel, in a shard that its own threads do not poll.
  Polled poll_all_short();
  bool has_work() const;
  // Stops polling the channels that have not been used since the last call.
  void cool();

  // The channel that takes datagrams for `target`, if it is open.
  [[gnu::always_inline]] OutboundChannel* datagram_channel(Qpn target) const {
    OutboundChannel* channel = latest_to_[raw(slot_of(target))];
    if (channel == nullptr) [[unlikely]]
      return nullptr;
    const fabric::SharedHeader& peer = channel->end().header();
    const fabric::PublishedQp& published = peer.qps[index_of(target)];
    if (!published.is_connected_to(core::any_ud_qp) || !peer.is_alive()) [[unlikely]]
      return nullptr;
    while (channel != nullptr && channel->end().peer_shard() != published.shard)
      channel = channel->next_to_same_peer;
    return channel;
  }

  // Any shard's lock is enough for this.
  bool empty() const { return inbound_.empty() && outbound_.empty(); }

  // The rest needs the adapter's lock.

  std::shared_ptr<OutboundChannel> find(const fabric::PeerState& peer, uint8_t peer_shard) const;
  std::shared_ptr<OutboundChannel> add_outbound(Slot slot, std::unique_ptr<PeerProcess> peer,
                                                uint8_t peer_shard, const base::Scheduler& clock);
  void add_inbound(std::unique_ptr<InboundChannel> channel);
  // Returns whether anything happened.
  bool progress();
  void drain();
  void drop_closed_channels();

  template <typename Visit>
  void for_each_end(Visit visit) const {
    for (const auto& channel : inbound_) visit(channel->end());
    for (const auto& [slot, channel] : outbound_) visit(channel->end());
  }
  void wake_requesters() const;

 private:
  // So few cost less to poll than to sort.
  static constexpr size_t always_hot = 2;

  bool help(OutboundChannel& channel) const;
  [[gnu::noinline]] Polled collect_short(OutboundChannel& channel) const;
  // Looks at one cold channel, and moves on to the next unless it has work.
  [[gnu::always_inline]] bool cold_has_work() {
    if ((*next_cold_)->has_work()) return true;
    if (++next_cold_ == std::to_address(inbound_.end())) next_cold_ = std::to_address(hot_.end());
    return false;
  }
  [[gnu::noinline]] Polled serve_cold();
  void set_hot(size_t count);
  // Rebuilds the links between channels after one has come or gone.
  void link();

  std::vector<OutboundChannel*> active_;
  std::vector<std::unique_ptr<InboundChannel>> inbound_;  // The `hot_` ones come first.
  std::span<std::unique_ptr<InboundChannel>> hot_;
  std::unique_ptr<InboundChannel>* next_cold_ = nullptr;  // Null if all are hot.
  std::vector<std::pair<Slot, std::shared_ptr<OutboundChannel>>> outbound_;
  std::array<OutboundChannel*, 256> latest_to_{};  // By slot.
};

}  // namespace urnic::direct
