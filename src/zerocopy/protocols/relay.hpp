// One rank's part in one broadcast: it fetches from above in chunks, lends what it has to those
// below, and gathers their acknowledgements.
#pragma once

#include "zerocopy/protocols/parcel.hpp"
#include "zerocopy/protocols/tree.hpp"

namespace urnic::zerocopy::detail {

// Followed by a parcel, unless the status tells that the broadcast has failed.
struct BroadcastOffer {
  uint64_t number;
  uint64_t oldest;     // The root has finished all before this one.
  uint64_t share;      // The ordinal of a `share`, or 0.
  uint64_t available;  // Of the lent parts, laid end to end.
  Rank root;
  FanOut fan_out;
  StatusField status{};
};

// More is available, a child has fetched, or a child acknowledges for all below it.
struct BroadcastNews {
  uint64_t number;
  Rank root;
  uint32_t declined = 0;  // The child passes nothing on, so its parent must.
  uint64_t available = 0;
  StatusField verdict{};
  Rank culprit = any_rank;
};

// A parent takes over the children of a child that dies or declines.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  struct Hooks {
    // No peer touches the buffers any more. The status is this rank's own.
    std::function<void(Status)> released;
    // With the acknowledgement for this rank and all below it.
    std::function<void(const BroadcastNews&)> finished;
  };

  Relay(Core& core, Lender& lender, std::shared_ptr<const Tree> tree, const BroadcastOffer& head,
        Parcel parcel, Rank parent);

  void set_hooks(Hooks hooks) { hooks_ = std::move(hooks); }
  Rank root() const { return head_.root; }
  const Parcel& parcel() const { return parcel_; }

  void start_at_root(std::vector<Buffer> buffers);
  // This rank's buffers, or why it has none.
  void place(Status status, std::vector<Buffer> buffers);
  void mark_handled();
  void fail(Status why);
  // Has the engine's next step do whatever has become possible.
  void nudge();

  void on_offer(Rank from, const BroadcastOffer& offer, const Parcel& parcel);
  void on_news(Rank from, Type type, const BroadcastNews& news);
  void on_failure(Rank peer);

  // Tells a rank that offers the broadcast that there is nothing to wait for.
  static void dismiss(Network& network, Rank rank, const BroadcastNews& news);

 private:
  struct Child {
    std::vector<uint64_t> loans{};
    bool holds_buffers = false;
    bool is_offered = false;
    bool is_aborted = false;
    bool has_acknowledged = false;
  };

  bool has_landed() const { return placed_ && have_ == total_; }
  void advance();
  void fetch_chunk();
  void on_chunk(Rank source, size_t size, Status status);
  void lose_parent();
  void adopt_children_of(Rank rank);
  void offer(Rank rank);
  void let_go(Child& child);
  void lose_child(Rank rank);
  void blame(Rank rank, Status status);

  Core& core_;
  Lender& lender_;
  std::shared_ptr<const Tree> tree_;
  BroadcastOffer head_;
  Parcel parcel_;  // With the parent's grants.
  Hooks hooks_;
  std::vector<Buffer> buffers_;

  Rank parent_;
  std::vector<Rank> former_parents_;
  std::map<Rank, Child> children_;

  size_t total_;
  size_t available_;
  size_t have_ = 0;
  size_t part_ = 0;
  size_t part_offset_ = 0;

  Status failure_ = Status::ok;      // Ends the broadcast here and below.
  Status own_failure_ = Status::ok;  // Only this rank misses out.
  BroadcastNews report_;
  bool placed_ = false;
  bool fetching_ = false;
  bool told_parent_ = false;
  bool forwarded_ = false;
  bool released_ = false;
  bool handled_ = false;
  bool finished_ = false;
  bool nudged_ = false;
};

}  // namespace urnic::zerocopy::detail
