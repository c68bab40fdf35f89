// The requester's end of a channel: hands out room in the ring, and tells each QP how its requests
// ended.
#pragma once

#include <vector>

#include "adapter/transport/direct/engine/channel_end.hpp"

namespace urnic::direct {

class Requester;

class OutboundChannel {
 public:
  // Whom to tell when a ring message has been consumed or answered.
  struct Pending {
    Requester* requester = nullptr;
    uint32_t offset = 0;
    bool ends_request = false;
  };

  explicit OutboundChannel(std::unique_ptr<PeerProcess> peer);

  uint64_t position() const { return requests_.position(); }
  ChannelEnd& end() { return end_; }

  [[gnu::always_inline]] std::optional<Bytes> reserve(uint32_t payload_bytes) {
    return requests_.reserve(payload_bytes);
  }
  [[gnu::always_inline]] void publish(const RequestHeader& header, uint32_t payload_bytes,
                                      const Pending& pending) {
    pending_[requests_.position() % ring_lines] = pending;
    requests_.publish(header, payload_bytes);
    end_.ring();
  }
  // Calls the requester's on_room() when the ring may have room again. One that has just had room
  // queues behind the others, so that a busy QP cannot keep the ring to itself.
  void await_room(Requester& requester, bool had_room) {
    (had_room ? waiting_again_ : waiting_).push_back(&requester);
  }
  // Cancels all callbacks to the requester.
  void forget(const Requester& requester);

  bool responder_fetches() const { return responder_fetches_; }

  bool is_busy() const { return retired_ != requests_.position(); }
  // Returns whether anything happened.
  bool progress() { return is_busy() && collect(); }
  // For a closed channel: tells each requester that no response will come.
  void abandon();

 private:
  bool collect();
  void retire_before(uint64_t position);
  void wake_waiting();

  ChannelEnd end_;
  RingWriter<RequestHeader> requests_;
  RingReader<ResponseHeader> responses_;
  uint64_t retired_ = 0;
  std::array<Pending, ring_lines> pending_{};
  std::vector<Requester*> waiting_;
  std::vector<Requester*> waiting_again_;
  bool responder_fetches_ = true;
};

}  // namespace urnic::direct
