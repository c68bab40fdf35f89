// A node's broadcasts: it limits how many of its own are in flight, and places those that arrive.
#pragma once

#include "zerocopy/protocols/dispatcher.hpp"
#include "zerocopy/protocols/relay.hpp"

namespace urnic::zerocopy::detail {

class Broadcasts {
 public:
  Broadcasts(Core& core, ExposureTable& exposures, Dispatcher& dispatcher);

  void broadcast(const OperationPtr& source_free, const OperationPtr& everyone, uint32_t handler,
                 ConstBytes arguments, std::vector<Buffer> buffers);
  void share(const OperationPtr& operation, Rank root, Buffer data);
  bool is_idle() const { return relays_.empty() && queued_.empty(); }

 private:
  // A root, and a broadcast's number there.
  using Key = std::pair<Rank, uint64_t>;

  struct Queued {
    OperationPtr source_free;  // It is null for a share.
    OperationPtr everyone;
    uint64_t share;
    uint32_t handler;
    std::vector<std::byte> arguments;
    std::vector<Buffer> buffers;
  };

  // Matches a call of `share` with its offer. Either may come first.
  struct Share {
    OperationPtr operation;
    Rank root = any_rank;
    Buffer data;
    std::shared_ptr<Relay> relay;
    std::optional<Status> ended;
  };

  // What is needed to acknowledge an offer that is repeated after an ancestor has failed.
  struct History {
    uint64_t oldest = 0;
    std::map<uint64_t, BroadcastUpdate> finished;
  };

  void enqueue(Queued queued);
  void start_queued();
  void start(Queued queued, uint64_t oldest);
  std::shared_ptr<const Tree> tree_for(Rank root, FanOut fan_out);
  void join(Rank parent, const BroadcastOffer& offer, ActiveMessage payload);
  void match_share(uint64_t ordinal);
  void end_share(uint64_t ordinal, Status status);

  void on_offer(Message& message, const BroadcastOffer& offer);
  void on_update(Message& message, const BroadcastUpdate& update);
  void on_failure(Rank peer);

  Core& core_;
  ExposureTable& exposures_;
  Dispatcher& dispatcher_;
  std::map<Key, std::shared_ptr<Relay>> relays_;
  std::map<Rank, History> histories_;
  std::map<std::pair<Rank, FanOut>, std::shared_ptr<const Tree>> trees_;

  std::list<Queued> queued_;
  uint64_t next_number_ = 0;
  size_t bytes_in_flight_ = 0;

  std::map<uint64_t, Share> shares_;
  uint64_t share_count_ = 0;
};

}  // namespace urnic::zerocopy::detail
