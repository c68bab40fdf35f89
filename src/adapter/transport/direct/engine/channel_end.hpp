// One end of a channel: its doorbell, and the copies to and from the other process's memory.
#pragma once

#include "adapter/transport/direct/engine/peer_process.hpp"

namespace urnic::direct {

// Memory of the other process.
struct Remote {
  core::Segments segments;
  const fabric::Backing* backing = nullptr;  // Only with one segment.
};

// A copy that the other side of a channel has begun.
class CopyInProgress {
 public:
  CopyInProgress(const std::shared_ptr<PeerProcess>& peer, const Signals& signals, uint64_t seen)
      : peer_(peer), signals_(&signals), seen_(seen), pid_((*peer->state)->pid) {}

  // These two need the adapter's lock.
  bool has_ended() const;
  void wait() const;
  pid_t pid() const { return pid_; }
  // The row of the key that it uses, or 0 if it may use any.
  uint32_t key_row() const { return CopyScope::row_in(seen_); }

 private:
  std::weak_ptr<PeerProcess> peer_;
  const Signals* signals_;
  uint64_t seen_;
  pid_t pid_;
};

class ChannelEnd {
 public:
  enum class Side : bool { requester, responder };

  // While one exists, the other process does not free the key or the QP, or swap pages.
  class CopyGuard {
   public:
    [[gnu::always_inline]] CopyGuard(ChannelEnd& end, CopyScope scope) : ours_(end.ours_) {
      assert(!end.is_guarded());
      // Either the owner sees this word, or we see what it has withdrawn.
      base::store_and_fence(ours_.copy, scope.word(++end.copies_));
    }
    CopyGuard(const CopyGuard&) = delete;
    ~CopyGuard() { ours_.copy.store(0, std::memory_order_release); }

   private:
    Signals& ours_;
  };

  ChannelEnd(Side side, std::unique_ptr<PeerProcess> peer, uint8_t peer_shard)
      : peer_(std::move(peer)),
        header_(*peer_->state->operator->()),
        peer_shard_(peer_shard),
        ours_(side == Side::requester ? memory().requester : memory().responder),
        theirs_(side == Side::requester ? memory().responder : memory().requester) {}

  PeerProcess& peer() const { return *peer_; }
  ChannelMemory& memory() const { return peer_->channel_memory.as<ChannelMemory>(); }
  fabric::PeerState& shared_state() const { return *peer_->state; }
  const fabric::SharedHeader& header() const { return header_; }
  uint8_t peer_shard() const { return peer_shard_; }
  // What has been looked up in the peer's state, or mapped, holds while this stays the same.
  uint64_t withdrawals() const {
    return header_.withdrawals.load(std::memory_order_acquire) + peer_->unmappings;
  }
  bool closed() const { return peer_->has_closed; }

  // Wakes the other side if it sleeps. A fence before the check would cost every message, so the
  // sleeper instead polls the rings once more, shortly after it has asked for a doorbell.
  void ring() const {
    if (other_side_sleeps()) [[unlikely]]
      ring_sleeper();
  }
  bool other_side_sleeps() const { return theirs_.wants_doorbell.load(std::memory_order_relaxed); }
  // Calls `publish`, which will give the other side a CQE, and raises that CQ's event. The doorbell
  // is needed only if the offer cannot be taken, or nothing else makes sure of progress.
  template <typename Publish>
  void publish_with_event(uint16_t offer, Publish publish) {
    const std::optional<fabric::EventOffer::Value> taken = take_offer(offer);
    publish();
    if (taken) post_event(offer, *taken);
    if (!taken || !header_.is_ticking.load()) ring();
  }
  // Returns false if the request was already there.
  bool ask_for_doorbell() const { return !ours_.wants_doorbell.exchange(true); }

  // These two need a CopyGuard that began before `remote` was checked. After a failed copy, the
  // other side may still be writing its half, but only until it next polls the rings.
  CopyResult copy(Direction direction, const core::Segments& local, const Remote& remote);
  // Where this process sees all of `remote`, or null.
  std::byte* mapping_of(const Remote& remote);
  std::byte* mapping_of(const fabric::Backing* backing, base::Range wanted) {
    assert(is_guarded());
    if (backing == nullptr || wanted.begin < backing->bytes.begin ||
        wanted.end > backing->bytes.end || !header_.is_alive()) {
      return nullptr;
    }
    return peer_->is_self ? pointer_at(wanted.begin) : peer_->map(*backing, wanted.begin);
  }

  // Copies the second half of the other side's long copy, if it has offered one.
  bool help() { return wants_help() && take_split_copy(); }
  bool wants_help() const {
    return theirs_.split.state.load(std::memory_order_relaxed) == SplitCopy::State::open;
  }

  // The copy that the other side holds a CopyGuard for now, if it may use what is in `scope`.
  std::optional<CopyInProgress> copy_within(CopyScope scope) const;

 private:
  bool is_guarded() const { return ours_.copy.load(std::memory_order_relaxed) != 0; }
  [[gnu::noinline]] void ring_sleeper() const;
  std::optional<fabric::EventOffer::Value> take_offer(uint16_t index);
  void post_event(uint16_t index, fabric::EventOffer::Value taken);
  std::optional<CopyResult> copy_mostly_mapped(Direction direction, const core::Segments& local,
                                               const Remote& remote);
  CopyResult attach(Direction direction, const core::Segments& local, const core::Segments& remote);
  CopyResult attach_split(Direction direction, const iovec& local, const iovec& remote);
  CopyResult attach_in_order(Direction direction, const core::Segments& local,
                             const core::Segments& remote);
  [[gnu::noinline]] bool take_split_copy();

  std::shared_ptr<PeerProcess> peer_;
  const fabric::SharedHeader& header_;
  uint8_t peer_shard_;
  Signals& ours_;
  Signals& theirs_;
  uint32_t copies_ = 0;
};

}  // namespace urnic::direct
