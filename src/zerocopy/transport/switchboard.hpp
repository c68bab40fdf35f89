// Makes, serves and ends a node's links: the connection manager's events, and the one CQ.
#pragma once

#include <list>
#include <unordered_map>

#include "zerocopy/bootstrap/roster.hpp"
#include "zerocopy/transport/link.hpp"

namespace urnic::zerocopy::detail {

// Two ranks that dial each other at once keep both links, and each sends on its own.
class Switchboard {
 public:
  Switchboard(Device& device, const Roster& roster, const Options& options,
              Link::Observer& observer);

  Link& dial(Rank peer);
  std::list<Link>& links() { return links_; }
  // Whether a connection is being made or undone.
  bool is_switching() const;
  bool is_empty() const { return links_.empty() && parting_.empty(); }
  bool has_ended_links() const { return has_ended_links_; }

  // Each returns whether it did anything.
  bool poll_completions();
  bool poll_events();

  void forget_parted_before(Time time);

 private:
  struct Used {
    Slot* slot;
    Link* link;
  };

  struct Parting {
    CmId id;
    Time since;
  };

  void on_event(Link& link, rdma_cm_event_type type);
  void on_request(CmId id, const Knock& knock, rdma_conn_param offered);
  void set_ack_timeout(rdma_cm_id* id) const;
  rdma_conn_param terms() const;
  bool take_completions();
  void on_completion(const ibv_wc& completion);
  void repost();
  void reap(Link& link);

  Device& device_;
  const Roster& roster_;
  const Options& options_;
  Link::Observer& observer_;
  std::list<Link> links_;
  std::unordered_map<uint32_t, Link*> by_qp_number_;
  // Posting these again can wait until the program has had its message.
  std::vector<Used> used_;
  // Ids that wait for the peer to confirm the disconnection.
  std::vector<Parting> parting_;
  bool has_ended_links_ = false;
};

}  // namespace urnic::zerocopy::detail
