// One end of a channel: its doorbell, and the copies to and from the other process's memory.
#pragma once

#include "adapter/transport/direct/engine/peer_process.hpp"

namespace urnic::direct {

// Memory of the other process.
struct Remote {
  core::Segments segments;
  const fabric::Backing* backing = nullptr;  // Only with one segment.
};

class ChannelEnd {
 public:
  enum class Side : bool { requester, responder };

  // While one exists, the other process does not free a key or a QP, or swap pages.
  class CopyGuard {
   public:
    explicit CopyGuard(ChannelEnd& end) : end_(end) {
      assert(!end_.is_guarded());
      end_.ours_.copies.store(++end_.copies_, std::memory_order_relaxed);
      // Either the owner sees this count, or we see what it has withdrawn.
      base::full_fence();
    }
    CopyGuard(const CopyGuard&) = delete;
    ~CopyGuard() { end_.ours_.copies.store(++end_.copies_, std::memory_order_release); }

   private:
    ChannelEnd& end_;
  };

  ChannelEnd(Side side, std::unique_ptr<PeerProcess> peer)
      : peer_(std::move(peer)),
        ours_(side == Side::requester ? memory().requester : memory().responder),
        theirs_(side == Side::requester ? memory().responder : memory().requester) {}

  PeerProcess& peer() const { return *peer_; }
  ChannelMemory& memory() const { return peer_->channel_memory.as<ChannelMemory>(); }
  const fabric::SharedStateView& shared_state() const { return *peer_->state; }
  bool closed() const { return peer_->has_closed; }

  // Wakes the other side if it sleeps. A fence before the check would cost every message, so the
  // sleeper instead polls the rings once more, shortly after it has asked for a doorbell.
  void ring() const {
    if (theirs_.wants_doorbell.load(std::memory_order_relaxed) &&
        theirs_.wants_doorbell.exchange(false))
      peer_->send_doorbell();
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
        wanted.end > backing->bytes.end || !shared_state()->is_alive()) {
      return nullptr;
    }
    return peer_->is_self ? pointer_at(wanted.begin) : peer_->map(*backing, wanted.begin);
  }

  // Copies the second half of the other side's long copy, if it has offered one.
  bool help() {
    return theirs_.split.state.load(std::memory_order_relaxed) == SplitCopy::State::open &&
           take_split_copy();
  }

  // Returns once the CopyGuard that the other side holds now, if any, has ended.
  void wait_for_copy() const;

 private:
  bool is_guarded() const { return copies_ % 2 != 0; }
  std::optional<CopyResult> copy_mostly_mapped(Direction direction, const core::Segments& local,
                                               const Remote& remote);
  CopyResult attach(Direction direction, const core::Segments& local, const core::Segments& remote);
  CopyResult attach_split(Direction direction, const iovec& local, const iovec& remote);
  CopyResult attach_in_order(Direction direction, const core::Segments& local,
                             const core::Segments& remote);
  bool take_split_copy();

  std::unique_ptr<PeerProcess> peer_;
  Signals& ours_;
  Signals& theirs_;
  uint32_t copies_ = 0;
};

}  // namespace urnic::direct
