// One rank's part in one broadcast: it fetches chunks from its parent, exposes them to its
// children, and gathers their acknowledgements.
#pragma once

#include "zerocopy/protocols/active_message.hpp"
#include "zerocopy/protocols/tree.hpp"

namespace urnic::zerocopy::detail {

// An ActiveMessage follows this header, unless `status` says that the broadcast has failed.
struct BroadcastOffer {
  uint64_t number;
  uint64_t oldest;     // The root has finished every broadcast before this number.
  uint64_t share;      // The ordinal of a `share`, or 0.
  uint64_t available;  // How many bytes of the rendezvous parts can be fetched now.
  Rank root;
  FanOut fan_out;
  StatusField status{};
};

// Says that more bytes are available, that a child has fetched, or that a subtree has finished.
struct BroadcastUpdate {
  uint64_t number;
  Rank root;
  uint32_t declined = 0;  // The child forwards nothing, so its parent must adopt its children.
  uint64_t available = 0;
  StatusField outcome{};
  Rank failed_rank = any_rank;
};

// A parent takes over the children of a child that dies or declines.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  struct Hooks {
    // Runs when no peer accesses the buffers any more, with this rank's own status.
    std::function<void(Status)> released;
    // Runs last, with the acknowledgement for this rank's whole subtree.
    std::function<void(const BroadcastUpdate&)> finished;
  };

  Relay(Core& core, ExposureTable& exposures, std::shared_ptr<const Tree> tree,
        const BroadcastOffer& header, ActiveMessage payload, Rank parent);

  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }
  Rank root() const { return header_.root; }
  const ActiveMessage& payload() const { return payload_; }

  void start_at_root(std::vector<Buffer> buffers);
  // Gives the relay this rank's buffers, or the reason why it has none.
  void place(Status status, std::vector<Buffer> buffers);
  void mark_handled();
  void fail(Status why);
  // Defers a call of advance() to the next step of progress.
  void schedule();

  void on_offer(Rank from, const BroadcastOffer& offer, const ActiveMessage& payload);
  void on_update(Rank from, Type type, const BroadcastUpdate& update);
  void on_failure(Rank peer);

  // Answers an offer that this rank will not fetch from, so that its sender does not wait.
  static void acknowledge(Network& network, Rank rank, const BroadcastUpdate& update);

 private:
  struct Child {
    std::vector<uint64_t> loans{};
    bool holds_buffers = false;
    bool is_offered = false;
    bool is_aborted = false;
    bool has_acknowledged = false;
  };

  bool has_landed() const { return placed_ && fetched_ == total_; }
  void advance();
  void fetch_chunk();
  void on_chunk(Rank source, size_t size, Status status);
  void lose_parent();
  void adopt_children_of(Rank rank);
  void offer(Rank rank);
  void end_loans(Child& child);
  void lose_child(Rank rank);
  void record_failure(Rank rank, Status status);

  Core& core_;
  ExposureTable& exposures_;
  std::shared_ptr<const Tree> tree_;
  BroadcastOffer header_;
  ActiveMessage payload_;  // It holds the parent's grants.
  Hooks hooks_;
  std::vector<Buffer> buffers_;

  Rank parent_;
  std::vector<Rank> former_parents_;
  std::map<Rank, Child> children_;

  size_t total_;
  size_t available_;
  size_t fetched_ = 0;
  size_t part_ = 0;
  size_t part_offset_ = 0;

  Status failure_ = Status::ok;      // Fails the broadcast for the whole subtree.
  Status own_failure_ = Status::ok;  // Fails the broadcast for this rank alone.
  BroadcastUpdate report_;
  bool placed_ = false;
  bool fetching_ = false;
  bool sent_fetched_ = false;
  bool forwarded_ = false;
  bool released_ = false;
  bool handled_ = false;
  bool finished_ = false;
  bool scheduled_ = false;
};

}  // namespace urnic::zerocopy::detail
