// Peers by rank: connections on first use, windows that bound what each may send, and failure.
#pragma once

#include <map>

#include "zerocopy/base/scheduler.hpp"
#include "zerocopy/transport/switchboard.hpp"

namespace urnic::zerocopy::detail {

// The part of a window that a received message occupies.
struct Hold {
  Rank peer = 0;
  Lane lane = Lane::unlimited;
  size_t cost = 0;
};

// The bytes last until the receiver returns. So does the hold, unless it is taken.
struct Message : Reader {
  Hold take_hold() { return std::exchange(hold, {}); }

  Rank from;
  Type type;
  Hold hold;
};

class Network : Link::Observer {
 public:
  Network(Device& device, const Roster& roster, const Options& options, Scheduler& scheduler);

  // Hands each message of this type to `method`, with its header already read.
  template <typename Header, auto method>
  void route(Type type, auto* protocol) {
    receivers_[static_cast<size_t>(type)] = [protocol](Message& message) {
      (protocol->*method)(message, message.read<Header>());
    };
  }
  // Called once for each peer, after its last message and when no move touches it any more.
  void on_failure(std::function<void(Rank)> observer) { mourners_.push_back(std::move(observer)); }

  // Whether a message of this lane may be sent now.
  bool is_open(Rank peer, Lane lane) const;
  // Calls `proceed` once it may, in order and perhaps at once, or else with why it never will.
  // Aborting one of `operations` meanwhile is such a reason.
  void admit(Rank peer, Lane lane, std::span<const OperationPtr> operations, Done proceed);
  // A lane with a window must be open. A message to a failed peer is dropped.
  void send_bytes(Rank peer, Type type, ConstBytes head, ConstBytes body = {});
  template <typename Head>
  void send(Rank peer, Type type, const Head& head, ConstBytes body = {}) {
    send_bytes(peer, type, raw_bytes(head), body);
  }
  void release(Hold hold);
  void move(Rank peer, Move move);

  // Makes sure that the peer's death is noticed, even if nothing is ever sent to it.
  void watch(Rank peer);
  bool has_failed(Rank peer) const { return peers_[peer].failed; }
  std::string failure(Rank peer) const { return has_failed(peer) ? peers_[peer].reason : ""; }

  void force(Rank peer, Mode mode) { peers_[peer].forced = mode; }
  // These need a peer that has been admitted to, or heard from. The mode may be one that fails.
  Mode mode_for(Rank peer) const;
  bool reaches(Rank peer, Mode mode) const;

  Switchboard& switchboard() { return switchboard_; }
  void close();
  // Once the links are gone: tells the observers of failure about any_rank.
  void fail_the_rest();

  // For quiescence: messages of the program's work.
  uint64_t sent() const { return sent_; }
  uint64_t received() const { return received_; }
  bool is_idle();
  size_t held_bytes() const;

 private:
  struct Window {
    size_t used = 0;  // Of the peer's.
    size_t held = 0;  // Of ours, with what is owed.
    size_t owed = 0;
    std::map<uint64_t, Done> waiting;
  };

  struct Peer {
    Link* link = nullptr;  // The one that this node sends on.
    Link* dialled = nullptr;
    Link* accepted = nullptr;
    std::array<Window, lane_count> windows;
    size_t waiting = 0;
    size_t next_lane = 0;
    Mode forced = Mode::automatic;
    bool greeted = false;
    bool attaches = false;  // Each process can read the other.
    bool watched = false;
    bool failed = false;
    std::string reason;  // Set when the first link goes.
  };

  bool welcomes(Rank peer) const override;
  void on_accepted(Link& link) override;
  void on_established(Link& link) override;
  void on_message(Link& link, Type type, ConstBytes bytes) override;
  void on_room(Link& link) override;
  void on_gone(Link& link) override;

  Link* link_to(Rank peer);
  bool has_room(Rank peer, Lane lane) const;
  void greet(Link& link);
  void on_hello(Link& link, Reader reader);
  void on_window(Rank peer, Reader reader);
  void resume(Rank peer, Lane lane, uint64_t ticket, Status status);
  void fail(Rank peer);
  void keep_ticking();
  void tick();

  const Roster& roster_;
  const Options& options_;
  Scheduler& scheduler_;
  std::vector<Peer> peers_;
  std::array<std::function<void(Message&)>, static_cast<size_t>(Type::count)> receivers_;
  std::vector<std::function<void(Rank)>> mourners_;
  std::vector<Rank> to_dial_;
  Switchboard switchboard_;
  uint64_t tickets_ = 0;
  size_t waiting_ = 0;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool ticking_ = false;
  bool closing_ = false;
};

}  // namespace urnic::zerocopy::detail
