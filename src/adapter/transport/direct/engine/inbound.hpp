// The responder's end of a channel: carries each request to its QP, and answers where it must.
#pragma once

#include <bitset>

#include "adapter/core/queue_pair.hpp"
#include "adapter/transport/direct/engine/channel_end.hpp"

namespace urnic::direct {

class InboundChannel {
 public:
  InboundChannel(core::Nic& nic, Slot requester, std::unique_ptr<PeerProcess> peer);

  ChannelEnd& end() { return end_; }

  // Serves waiting requests up to a budget. Returns whether there was any.
  bool progress() { return requests_.has_message() && serve_some(); }
  // Serves every request that is waiting now.
  void drain() {
    const uint64_t end = requests_.position() + ring_lines;
    while (requests_.position() < end && progress()) continue;
  }

 private:
  using Message = RingReader<RequestHeader>::Message;

  bool serve_some();
  inline bool serve_short(const Message& message);
  // Returns false, having done nothing, if there is no room for a response.
  [[gnu::noinline]] bool serve(const Message& message);
  core::Failure answer(core::QueuePair& qp, Request& request, const Message& message, Bytes result);
  core::Failure fetch(core::QueuePair& qp, const Request& request, const Message& message);
  void refuse(const RequestHeader& request, ResponseHeader::Kind kind,
              core::Failure failure = core::Failure::none, uint8_t rnr_timer = 0);

  core::Nic& nic_;
  Slot requester_;
  ChannelEnd end_;
  RingReader<RequestHeader> requests_;
  RingWriter<ResponseHeader> responses_;
  std::bitset<qpns_per_slot> skipping_;  // By requester QP: refused, and not yet restarted.
  size_t moved_bytes_ = 0;               // In this call of serve_some().
};

}  // namespace urnic::direct
