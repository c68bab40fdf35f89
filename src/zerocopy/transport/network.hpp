// Messaging by rank: it enforces each peer's windows, and passes each message to its protocol.
#pragma once

#include "zerocopy/transport/connections.hpp"
#include "zerocopy/transport/striping.hpp"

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

class Network final : public Connections {
 public:
  using Connections::Connections;

  // Hands each message of this type to `method`, with its header already read.
  template <typename Header, auto method>
  void route(Type type, auto* protocol) {
    receivers_[static_cast<size_t>(type)] = [protocol](Message& message) {
      (protocol->*method)(message, message.read<Header>());
    };
  }
  // `observer` runs once for each failed peer, after its last message, and when the adapter has
  // stopped its transfers.
  void on_failure(std::function<void(Rank)> observer) {
    failure_handlers_.push_back(std::move(observer));
  }

  // Returns whether a message of this lane may be sent now.
  bool is_open(Rank rank, Lane lane) {
    const Peer& peer = peers_[rank];
    return peer.window(lane).waiting.empty() && is_writable(peer, lane);
  }
  // Sends the message if its lane is open, and returns whether it did. In a burst a short one waits
  // until the next step, or for a credit, and shares its SEND with those that follow.
  bool try_send(Rank rank, Type type, ConstBytes header, ConstBytes body);
  // Finishes the operation, with the bytes that its result has, when all that was sent is posted.
  void finish_when_posted(Rank rank, OperationPtr operation);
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
  void transfer(Rank peer, Transfer request) { striping_.transfer(peer, std::move(request)); }

  // Reports any_rank to the failure handlers. It is the last step of closing.
  void fail_any_rank();

  // These count the messages that matter to quiescence detection.
  uint64_t sent() const { return sent_; }
  uint64_t received() const { return received_; }
  bool is_idle() { return waiting_ == 0 && !has_transfers(); }
  size_t held_bytes() const { return held_bytes_; }

 private:
  void on_message(Link& link, Type type, ConstBytes bytes) override;
  void on_writable(Link& link) override;
  void on_failed_over(const Link& lost) override;
  void on_peer_failed(Rank rank) override;

  static bool is_writable(const Peer& peer, Lane lane) {
    return peer.has_hello && peer.link != nullptr && peer.link->is_writable() &&
           peer.window(lane).used < peer.info->window_bytes;
  }
  void count_sent(Peer& peer, Type type, ConstBytes header, ConstBytes body);
  void post_burst(Rank rank);
  void finish_queued_sends(Peer& peer, uint64_t dequeued, Status status = Status::ok);
  void on_control_message(Link& link, Type type, Reader reader);
  void resume(Rank peer, Lane lane, uint64_t waiter_id, Status status);

  Striping striping_{peers_, scheduler_};
  std::array<std::function<void(Message&)>, static_cast<size_t>(Type::count)> receivers_;
  std::vector<std::function<void(Rank)>> failure_handlers_;
  uint64_t last_waiter_ = 0;
  size_t waiting_ = 0;
  size_t held_bytes_ = 0;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

}  // namespace urnic::zerocopy::detail
