// All of a process's channels, by shard. Everything here needs the adapter's lock.
#pragma once

#include "adapter/transport/direct/engine/shard_channels.hpp"

namespace urnic::direct {

class ChannelSet {
 public:
  // Who is at the two ends of a channel. The requester says so when it connects.
  struct Hello {
    Slot slot;
    uint8_t requester_shard;
    uint8_t responder_shard;
  };

  // While one exists with a list, wait_for_copies() adds the copies to that and returns at once.
  // The verb then waits for them without the lock.
  class DeferredWaits {
   public:
    DeferredWaits(ChannelSet& channels, std::vector<CopyInProgress>* copies) : channels_(channels) {
      channels.deferred_ = copies;
    }
    DeferredWaits(const DeferredWaits&) = delete;
    ~DeferredWaits() { channels_.deferred_ = nullptr; }

   private:
    ChannelSet& channels_;
  };

  ShardChannels& of(const core::Shard& shard) { return shards_[shard.index]; }
  // The channel from `shard` to a shard of the owner of `state`, or null if none can be opened.
  std::shared_ptr<OutboundChannel> channel_to(Slot slot, const fabric::PeerStatePtr& state,
                                              const core::Shard& shard, uint8_t peer_shard);

  // Returns whether anything happened.
  bool progress();
  // Handles all that has come in the channels that are known.
  void drain_known();
  // Handles all that local peers have sent or answered so far.
  void drain();
  void drop_closed_channels();

  // Returns whether any channel had no such request yet.
  bool ask_for_doorbells();
  // Tells local peers whether the rings are polled at each tick. Returns whether they were before.
  bool set_ticking(bool is_ticking);
  // Something in `scope` has been withdrawn. Returns once no local peer can still be using it.
  // Copies whose keys lie outside `addresses` are not waited for.
  void wait_for_copies(CopyScope scope, base::Range addresses = base::all_addresses);
  // The same for pages that are about to be swapped. It is never deferred.
  void wait_for_copies_now(base::Range pages);
  // Wakes each local peer that sends to this process, so that it reads our shared state again.
  void wake_requesters();

 protected:
  ChannelSet(core::Nic& nic, fabric::SharedHeader& own_state);
  ~ChannelSet() = default;

  // Returns null if the peer cannot be reached.
  virtual std::unique_ptr<PeerProcess> connect(Slot slot, const fabric::PeerStatePtr& state,
                                               const Hello& hello) = 0;
  // Calls add_inbound() for each channel that a peer has opened.
  virtual void accept_pending() = 0;
  void add_inbound(const Hello& hello, std::unique_ptr<PeerProcess> peer);

  core::Nic& nic_;

 private:
  std::span<ShardChannels> used() { return std::span(shards_).first(used_); }
  ShardChannels& use(uint8_t shard);
  bool may_touch(const CopyInProgress& copy, base::Range addresses) const;
  bool defer(const CopyInProgress& copy) noexcept;

  fabric::SharedHeader& own_state_;
  std::array<ShardChannels, core::shard_count> shards_;
  size_t used_ = 0;  // No later shard has had a channel.
  std::vector<CopyInProgress>* deferred_ = nullptr;
};

}  // namespace urnic::direct
