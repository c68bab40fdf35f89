// One end of a channel: its memory, the socket that rings the doorbell and reports death, and the
// way into the other process's memory.
#pragma once

#include <memory>

#include "base/poller.hpp"
#include "control/noticeboard.hpp"
#include "direct/channel.hpp"

namespace urnic::direct {

using SharedBoard = std::shared_ptr<const control::NoticeboardView>;

class Link {
 public:
  enum class Side : bool { requester, responder };
  enum class Direction : bool { read, write };
  enum class Outcome : uint8_t { copied, failed, forbidden };

  Link(base::Poller& poller, Side side, base::Descriptor socket, const base::Descriptor& channel,
       SharedBoard board, bool is_self);

  ChannelMemory& memory() const { return mapping_.as<ChannelMemory>(); }
  const control::NoticeboardView& board() const { return *board_; }
  // The other process has gone, or has closed its adapter.
  bool closed() const { return !watch_.descriptor(); }

  // Wakes the other side if it sleeps. There is no fence before the check, which would cost every
  // message; instead a sleeper looks once more shortly after it lay down.
  void ring() const {
    if (theirs_.wants_doorbell.load(std::memory_order_relaxed)) send_doorbell();
  }
  // Returns whether that is news to the other side.
  bool ask_for_doorbell() const { return !ours_.wants_doorbell.exchange(true); }

  bool may_copy() const { return !forbidden_; }

  // Copies between `local` and the other process's memory, which `locate` checks and names. The
  // owner waits out both steps before it lets go of a key or a QP.
  template <typename Locate>
  Outcome copy(Direction direction, nic::Segments& local, Locate locate) {
    const uint32_t before = ours_.copies.fetch_add(1);
    nic::Segments remote;
    const Outcome outcome = locate(remote) ? move(direction, local, remote) : Outcome::failed;
    ours_.copies.store(before + 2, std::memory_order_release);
    return outcome;
  }

  // Returns once the copy that the other side is in, if any, is over.
  void wait_out_copy(bool quietly) const;

 private:
  Outcome move(Direction direction, nic::Segments& local, nic::Segments& remote);
  void send_doorbell() const;
  void drain_socket();
  bool hung_up() const;

  base::Mapping mapping_;
  Signals& ours_;
  Signals& theirs_;
  SharedBoard board_;
  pid_t pid_;
  bool is_self_;
  bool forbidden_;
  base::Watch watch_;
};

}  // namespace urnic::direct
