// A node's connections to its peers: it makes them on first use, keeps them alive over the rails,
// and decides when a peer has failed.
#pragma once

#include <algorithm>

#include "zerocopy/base/scheduler.hpp"
#include "zerocopy/bootstrap/admissions.hpp"
#include "zerocopy/transport/adapters.hpp"
#include "zerocopy/transport/connection_manager.hpp"
#include "zerocopy/transport/peer.hpp"

namespace urnic::zerocopy::detail {

// What bootstrap gives a node.
struct Membership {
  Adapters adapters;
  Job job;
  RankInfo own;
  std::unique_ptr<Admissions> admissions;  // Only a server has it.
};

// Network derives from it, and adds the messages.
class Connections : protected Link::Observer {
 public:
  Connections(Membership& membership, const Options& options, Scheduler& scheduler);

  bool contains(Rank rank) const { return peers_.contains(rank); }
  int size() const { return static_cast<int>(peers_.size()); }
  const std::shared_ptr<const RankInfo>& info(Rank peer) { return peers_[peer].info; }
  bool shares_process(Rank peer) { return info(peer)->process == own_.process; }

  // Connects to the peer soon, so that its failure is detected even if nothing is sent to it.
  // Returns false if it has failed already.
  bool watch(Rank rank) {
    const Peer& peer = peers_[rank];
    if (peer.link == nullptr && !peer.failed) connect_soon(rank);
    return !peer.failed;
  }
  bool has_failed(Rank peer) { return peers_[peer].failed; }
  bool has_left(Rank peer) { return peers_[peer].has_left; }
  std::string failure(Rank peer) { return has_failed(peer) ? peers_[peer].reason : ""; }
  // `observer` runs when a client's first link is ready.
  void on_join(std::function<void(Rank)> observer) { join_observer_ = std::move(observer); }

  void force(Rank peer, Mode mode) { peers_[peer].forced = mode; }
  bool has_hello(Rank peer) { return peers_[peer].has_hello; }
  // These need the peer's hello. A forced mode is returned even if it cannot reach the peer.
  Mode mode_for(Rank peer);
  bool reaches(Rank peer, Mode mode);

  void disconnect(Rank rank, const std::string& reason);
  void close();

  // Each returns whether it did anything.
  bool poll_completions() {
    bool worked = false;
    for (ConnectionManager& rail : rails_) worked |= rail.poll_completions();
    return worked;
  }
  bool poll_events();
  bool has_ended_links() const {
    return std::ranges::any_of(rails_, &ConnectionManager::has_ended_links);
  }
  bool awaits_cm_event() const;
  bool is_empty() const;
  size_t link_count();

 protected:
  ~Connections() = default;

  // Returns the link for messages, and connects if there is none yet.
  Link* link_to(Rank rank) {
    Peer& peer = peers_[rank];
    return peer.link != nullptr ? peer.link : dial(rank);
  }
  bool has_transfers();
  void on_hello(Link& link, Reader reader);
  void end_rail(Peer& peer, size_t rail, const std::string& reason);

  virtual void on_failed_over(const Link& lost) = 0;
  // Runs once for each failed peer, when its last link is gone.
  virtual void on_peer_failed(Rank rank) = 0;

  const Options& options_;
  Scheduler& scheduler_;
  PeerTable peers_;

 private:
  const RankInfo* accept(Rank rank, size_t rail) override;
  void on_accepted(Link& link) override;
  void on_established(Link& link) override;
  void on_ended(Link& link) override { rails_[link.rail()].note_ended_link(); }
  void on_destroyed(Link& link) override;

  bool shares_host(const Peer& peer) const { return peer.info->host == own_.host; }
  size_t rails_to(const Peer& peer) const { return std::min(rails_.size(), peer.info->rail_count); }
  void connect_soon(Rank rank);
  Link* dial(Rank rank);
  // Returns why the last attempt failed, if one did.
  std::string connect_missing_rails(Rank rank);
  void add_link(Link& link);
  void send_hello(Link& link);
  bool fail_over(Peer& peer, const Link& lost);
  void close_links(Peer& peer);
  void fail(Rank rank);
  Clock::duration tick_period() const;
  void schedule_tick();
  void tick();
  void check_rails();

  const Job& job_;
  const RankInfo& own_;
  std::unique_ptr<Admissions>& admissions_;
  std::vector<ConnectionManager> rails_;
  std::function<void(Rank)> join_observer_;
  std::vector<Rank> to_connect_;
  Time next_restore_{};
  bool ticking_ = false;
  bool closing_ = false;
};

}  // namespace urnic::zerocopy::detail
