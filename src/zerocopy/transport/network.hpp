// Messaging by rank: connects on first use, enforces each peer's windows, and detects failure.
#pragma once

#include <map>

#include "zerocopy/base/scheduler.hpp"
#include "zerocopy/transport/connection_manager.hpp"

namespace urnic::zerocopy::detail {

// The part of a window that a received message occupies.
struct Charge {
  Rank peer = 0;
  Lane lane = Lane::unlimited;
  size_t cost = 0;
};

// The bytes are valid until the handler returns. The charge is then released, unless it was taken.
struct Message : Reader {
  Charge take_charge() { return std::exchange(charge, {}); }

  Rank from;
  Type type;
  Charge charge;
};

class Network : Link::Observer {
 public:
  Network(Device& device, const Job& job, const Options& options, Scheduler& scheduler);

  // Hands each message of this type to `method`, with its header already read.
  template <typename Header, auto method>
  void route(Type type, auto* protocol) {
    receivers_[static_cast<size_t>(type)] = [protocol](Message& message) {
      (protocol->*method)(message, message.read<Header>());
    };
  }
  // `observer` runs once for each failed peer, after its last message and its last transfer.
  void on_failure(std::function<void(Rank)> observer) {
    failure_handlers_.push_back(std::move(observer));
  }

  // Returns whether a message of this lane may be sent now.
  bool is_open(Rank peer, Lane lane) const;
  // Calls `proceed` when the lane is open, in FIFO order and perhaps at once. If the peer fails,
  // the queue is full or one of `operations` is aborted, `proceed` gets that status instead.
  void admit(Rank peer, Lane lane, std::span<const OperationPtr> operations, Done proceed);
  // The type's lane must be open, if it has a window. A message to a failed peer is dropped.
  void send_bytes(Rank peer, Type type, ConstBytes header, ConstBytes body = {});
  template <typename Header>
  void send(Rank peer, Type type, const Header& header, ConstBytes body = {}) {
    send_bytes(peer, type, raw_bytes(header), body);
  }
  void release(Charge charge);
  void transfer(Rank peer, Transfer request);

  // Connects to the peer soon, so that its failure is detected even if nothing is sent to it.
  void watch(Rank peer);
  bool has_failed(Rank peer) const { return peers_[peer].failed; }
  std::string failure(Rank peer) const { return has_failed(peer) ? peers_[peer].reason : ""; }

  void force(Rank peer, Mode mode) { peers_[peer].forced = mode; }
  // These need the peer's hello. A forced mode is returned even if it cannot reach the peer.
  Mode mode_for(Rank peer) const;
  bool reaches(Rank peer, Mode mode) const;

  ConnectionManager& connections() { return connections_; }
  void close();
  // Reports any_rank to the failure handlers. It is the last step of closing.
  void fail_any_rank();

  // These count the messages that matter to quiescence detection.
  uint64_t sent() const { return sent_; }
  uint64_t received() const { return received_; }
  bool is_idle();
  size_t held_bytes() const;

 private:
  struct Window {
    size_t used = 0;  // What this rank has used of the peer's window.
    size_t held = 0;  // What the peer has used of this rank's window, including `owed`.
    size_t owed = 0;
    std::map<uint64_t, Done> waiting;
  };

  struct Peer {
    Link* link = nullptr;  // The link that this node sends on: `initiated` or `accepted`.
    Link* initiated = nullptr;
    Link* accepted = nullptr;
    std::array<Window, lane_count> windows;
    size_t waiting = 0;
    size_t next_lane = 0;
    Mode forced = Mode::automatic;
    bool has_hello = false;
    bool attaches = false;  // Each process can read the other.
    bool watched = false;
    bool failed = false;
    std::string reason;  // Set when the peer's first link is destroyed.
  };

  bool accepts(Rank peer) const override;
  void on_accepted(Link& link) override;
  void on_established(Link& link) override;
  void on_message(Link& link, Type type, ConstBytes bytes) override;
  void on_writable(Link& link) override;
  void on_ended() override { connections_.note_ended_link(); }
  void on_destroyed(Link& link) override;

  Link* link_to(Rank peer);
  bool is_writable(Rank peer, Lane lane) const;
  void send_hello(Link& link);
  void on_hello(Link& link, Reader reader);
  void on_window(Rank peer, Reader reader);
  void resume(Rank peer, Lane lane, uint64_t waiter_id, Status status);
  void fail(Rank peer);
  void schedule_tick();
  void tick();

  const Job& job_;
  const Options& options_;
  Scheduler& scheduler_;
  std::vector<Peer> peers_;
  std::array<std::function<void(Message&)>, static_cast<size_t>(Type::count)> receivers_;
  std::vector<std::function<void(Rank)>> failure_handlers_;
  std::vector<Rank> to_connect_;
  ConnectionManager connections_;
  uint64_t last_waiter_ = 0;
  size_t waiting_ = 0;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool ticking_ = false;
  bool closing_ = false;
};

}  // namespace urnic::zerocopy::detail
