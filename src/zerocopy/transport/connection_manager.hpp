// Creates, polls and destroys a node's links on one rail. It handles its rdma_cm events and its CQ.
#pragma once

#include <list>
#include <unordered_map>

#include "zerocopy/bootstrap/job.hpp"
#include "zerocopy/transport/link.hpp"

namespace urnic::zerocopy::detail {

// Two ranks that connect to each other at once keep both links, and each sends on the one it made.
class ConnectionManager {
 public:
  ConnectionManager(Device& device, size_t rail, const Job& job, const Options& options,
                    Link::Observer& observer);

  Link& connect(Rank peer, const RankInfo& info);
  Device& device() const { return device_; }
  std::list<Link>& links() { return links_; }
  // Returns whether a link is connecting or disconnecting.
  bool awaits_cm_event() const;
  bool is_empty() const { return links_.empty() && disconnecting_.empty(); }
  void note_ended_link() { has_ended_links_ = true; }
  bool has_ended_links() const { return has_ended_links_; }

  // Each returns whether it did anything.
  bool poll_completions() {
    const bool worked = poll_cq();
    if (!has_ended_links_) return worked;
    destroy_ended_links();
    return true;
  }
  bool poll_events();

  void expire_disconnects(Time time);

 private:
  struct Consumed {
    Slot* slot;
    Link* link;
  };

  struct Disconnecting {
    CmId id;
    Time since;
  };

  void on_event(Link& link, rdma_cm_event_type type);
  void on_request(CmId id, const PrivateData& data, rdma_conn_param offered);
  void set_ack_timeout(rdma_cm_id* id) const;
  rdma_conn_param conn_param() const;
  bool poll_cq();
  void destroy_ended_links();
  void on_cqe(const ibv_wc& cqe);
  void repost();
  void destroy(Link& link);

  Device& device_;
  size_t rail_;
  const Job& job_;
  const Options& options_;
  Link::Observer& observer_;
  std::list<Link> links_;
  std::unordered_map<uint32_t, Link*> by_qpn_;
  std::pair<uint32_t, Link*> last_found_{};
  // Reposting these receive buffers waits for the next poll, to keep it out of a message's latency.
  std::vector<Consumed> consumed_;
  // These ids wait for the peer to confirm the disconnection.
  std::vector<Disconnecting> disconnecting_;
  bool has_ended_links_ = false;
};

}  // namespace urnic::zerocopy::detail
