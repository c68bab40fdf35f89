// All of a node's broadcasts: starting its own within bounds, and finding a place for others'.
#pragma once

#include "zerocopy/protocols/inbox.hpp"
#include "zerocopy/protocols/relay.hpp"

namespace urnic::zerocopy::detail {

class Broadcasts {
 public:
  Broadcasts(Core& core, Lender& lender, Inbox& inbox);

  void broadcast(const OperationPtr& source_free, const OperationPtr& everyone, uint32_t handler,
                 ConstBytes arguments, std::vector<Buffer> buffers);
  void share(const OperationPtr& operation, Rank root, Buffer data);
  bool is_idle() const { return relays_.empty() && queued_.empty(); }

 private:
  // A root, and a broadcast's number there.
  using Key = std::pair<Rank, uint64_t>;

  struct Queued {
    OperationPtr source_free;  // A share has none.
    OperationPtr everyone;
    uint64_t share;
    uint32_t handler;
    std::vector<std::byte> arguments;
    std::vector<Buffer> buffers;
  };

  // Where a `share` and its offer meet, whichever comes first.
  struct Seat {
    OperationPtr operation;
    Rank root = any_rank;
    Buffer data;
    std::shared_ptr<Relay> relay;
    std::optional<Status> ended;
  };

  // Enough to answer an offer that comes again, after a rank above has died.
  struct History {
    uint64_t oldest = 0;
    std::map<uint64_t, BroadcastNews> finished;
  };

  void enqueue(Queued queued);
  void start_queued();
  void start(Queued queued, uint64_t oldest);
  std::shared_ptr<const Tree> tree_for(Rank root, FanOut fan_out);
  void join(Rank parent, const BroadcastOffer& offer, Parcel parcel);
  void take_seat(uint64_t ordinal);
  void end_share(uint64_t ordinal, Status status);

  void on_offer(Message& message, const BroadcastOffer& offer);
  void on_news(Message& message, const BroadcastNews& news);
  void on_failure(Rank peer);

  Core& core_;
  Lender& lender_;
  Inbox& inbox_;
  std::map<Key, std::shared_ptr<Relay>> relays_;
  std::map<Rank, History> histories_;
  std::map<std::pair<Rank, FanOut>, std::shared_ptr<const Tree>> trees_;

  std::list<Queued> queued_;
  uint64_t next_number_ = 0;
  size_t bytes_in_flight_ = 0;

  std::map<uint64_t, Seat> seats_;
  uint64_t shares_ = 0;
};

}  // namespace urnic::zerocopy::detail
