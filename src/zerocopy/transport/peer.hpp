// What a node knows of its peers. A fixed job's are there from the start, and clients come and go.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "zerocopy/base/scheduler.hpp"
#include "zerocopy/bootstrap/job.hpp"
#include "zerocopy/transport/link.hpp"
#include "zerocopy/transport/replay.hpp"

namespace urnic::zerocopy::detail {

struct Window {
  size_t used = 0;  // What this rank has used of the peer's window.
  size_t held = 0;  // What the peer has used of this rank's window, including `owed`.
  size_t owed = 0;
  std::map<uint64_t, Done> waiting;
};

// An eager send, which completes when its link has dequeued so many entries.
struct QueuedSend {
  OperationPtr operation;
  uint64_t place;
};

struct Peer {
  Window& window(Lane lane) { return windows[static_cast<size_t>(lane)]; }
  const Window& window(Lane lane) const { return windows[static_cast<size_t>(lane)]; }

  std::shared_ptr<const RankInfo> info;
  Link* link = nullptr;  // The one of `links` that carries this node's messages.
  // A rail has two if the ranks connected to each other at once.
  std::vector<Link*> links{};
  std::unique_ptr<Replay> replay{};  // It is there if the two have several rails in common.
  std::array<Window, lane_count> windows{};
  std::vector<QueuedSend> queued_sends{};
  size_t waiting = 0;
  size_t next_lane = 0;
  Mode forced = Mode::automatic;
  bool has_hello = false;
  bool attaches = false;   // Each process can read the other.
  bool has_burst = false;  // A task will post what has been bundled.
  bool watched = false;
  bool was_dialled = false;  // This node connected first, so it is the one to restore lost rails.
  bool has_left = false;
  bool failed = false;
  std::string reason{};  // Set when no link can carry this node's messages any more.
};

class PeerTable {
 public:
  PeerTable(const Job& job, const RankInfo& own, Mode forced);

  // A client that has gone is a failed peer, of which nothing else is kept.
  Peer& operator[](Rank rank) {
    return static_cast<size_t>(rank) < fixed_.size() ? fixed_[rank] : client(rank);
  }
  // Returns whether the rank is a peer, or may have been one.
  bool contains(Rank rank) const {
    return static_cast<size_t>(rank) < fixed_.size() ||
           (rank >= first_client_ && rank <= last_client_);
  }
  bool is_present(Rank rank) const {
    return static_cast<size_t>(rank) < fixed_.size() || clients_.contains(rank);
  }
  std::vector<Rank> present() const;
  size_t size() const { return fixed_.size() + clients_.size(); }

  Peer& add_client(Rank rank, const RankInfo& info);
  void remove_client(Rank rank) { clients_.erase(rank); }

 private:
  Peer& client(Rank rank);

  Mode forced_;
  std::vector<Peer> fixed_;
  std::unordered_map<Rank, Peer> clients_;
  Peer gone_;
  Rank first_client_ = 1;
  Rank last_client_ = 0;
};

}  // namespace urnic::zerocopy::detail
