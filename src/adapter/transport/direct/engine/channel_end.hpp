// One end of a channel: its memory, the socket that rings the doorbell and reports death, and the
// ways into the other process's memory.
#pragma once

#include <memory>

#include "adapter/transport/direct/engine/channel.hpp"
#include "adapter/transport/direct/memory/peer_mappings.hpp"
#include "base/poller.hpp"

namespace urnic::direct {

using SharedStatePtr = std::shared_ptr<const fabric::SharedStateView>;

// Memory of the other process.
struct Remote {
  core::Segments segments;
  const fabric::Backing* backing = nullptr;  // Only with one segment.
};

class ChannelEnd {
 public:
  enum class Side : bool { requester, responder };
  enum class Direction : bool { read, write };
  // `mapped` is a copy by loads and stores.
  enum class Outcome : uint8_t { copied, mapped, failed, forbidden };

  // While one exists, the other process lets go of no key or QP, and swaps no pages.
  class CopyGuard {
   public:
    explicit CopyGuard(ChannelEnd& end) : end_(end) {
      end_.ours_.copies.store(++end_.copies_, std::memory_order_relaxed);
      // Either the owner sees this count, or we see what it has withdrawn.
      std::atomic_thread_fence(std::memory_order_seq_cst);
    }
    CopyGuard(const CopyGuard&) = delete;
    ~CopyGuard() { end_.ours_.copies.store(++end_.copies_, std::memory_order_release); }

   private:
    ChannelEnd& end_;
  };

  ChannelEnd(base::Poller& poller, Side side, base::Descriptor socket,
             const base::Descriptor& channel, SharedStatePtr shared_state, bool is_self);

  ChannelMemory& memory() const { return mapping_.as<ChannelMemory>(); }
  const fabric::SharedStateView& shared_state() const { return *shared_state_; }
  // The other process has gone, or has closed its adapter.
  bool closed() const { return !watch_.descriptor(); }

  // Wakes the other side if it sleeps. There is no fence before the check, which would cost every
  // message; instead a sleeper looks once more shortly after it lay down.
  void ring() const {
    if (theirs_.wants_doorbell.load(std::memory_order_relaxed)) ring_once();
  }
  void send_doorbell() const;
  // Returns whether that is news to the other side.
  bool ask_for_doorbell() const { return !ours_.wants_doorbell.exchange(true); }

  bool may_copy() const { return !forbidden_; }

  // These need a visit that began before `remote` was checked. After a failure, some of the bytes
  // may still be landing, but only until the other side next looks at the rings.
  Outcome copy(Direction direction, const core::Segments& local, const Remote& remote);
  // Where we see all of `remote`, or null.
  std::byte* mapping_of(const Remote& remote);

  // Does our part of the other side's long copy, if it has offered one.
  bool help() {
    return theirs_.split.state.load(std::memory_order_relaxed) == SplitCopy::State::open &&
           take_split_copy();
  }

  // Returns once the visit that the other side is paying, if any, is over.
  void wait_for_copy(bool quietly) const;

 private:
  std::optional<Outcome> copy_mostly_mapped(Direction direction, const core::Segments& local,
                                            const Remote& remote);
  Outcome attach(Direction direction, const core::Segments& local, const core::Segments& remote);
  Outcome attach_with_help(Direction direction, const iovec& local, const iovec& remote);
  Outcome attach_in_order(Direction direction, const core::Segments& local,
                          const core::Segments& remote);
  Outcome call_kernel(Direction direction, std::span<const iovec> local,
                      std::span<const iovec> remote);
  bool take_split_copy();
  SplitCopy::State await_helper() const;
  void ring_once() const;
  void drain_socket();
  bool hung_up() const;

  base::Mapping mapping_;
  Signals& ours_;
  Signals& theirs_;
  SharedStatePtr shared_state_;
  pid_t pid_;
  bool is_self_;
  bool forbidden_;
  uint32_t copies_ = 0;
  uint32_t files_closed_ = 0;  // As last seen on the noticeboard.
  base::Watch watch_;
  PeerMappings mappings_;
};

}  // namespace urnic::direct
