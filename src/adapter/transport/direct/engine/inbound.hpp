// The responder's end of a channel: carries each request to its QP, and answers where it must.
#pragma once

#include <bitset>

#include "adapter/core/queue_pair.hpp"
#include "adapter/transport/direct/engine/outbound.hpp"
#include "protocol/ip.hpp"

namespace urnic::direct {

// After an empty poll one message is probably all that has come, and the program is waiting for it.
// A look at the next line would cost a transfer from the writer's core.
enum class Expect : bool { many, one };

class InboundChannel {
 public:
  InboundChannel(core::Nic& nic, core::Shard& shard, Slot requester,
                 std::unique_ptr<PeerProcess> peer, uint8_t peer_shard);

  ChannelEnd& end() { return end_; }
  // The channel between the same two shards in the other direction, or null.
  void set_reverse(OutboundChannel* reverse) { reverse_ = reverse; }
  const uint64_t& consumed() const { return requests_.position(); }

  bool has_work() const { return requests_.has_message() || end_.wants_help(); }
  // These two serve waiting requests up to a budget. The second returns whether there was any.
  [[gnu::noinline]] Polled serve_short(Expect expect);
  bool progress() { return has_work() && serve_some(); }
  // Serves every request that is waiting now.
  void drain() {
    const uint64_t end = requests_.position() + ring_lines;
    while (requests_.position() < end && requests_.has_message() && serve_some()) continue;
  }
  // Whether a request has come since the last call.
  bool take_was_used() { return std::exchange(position_seen_, consumed()) != consumed(); }

 private:
  using Message = RingReader<RequestHeader>::Message;
  using Room = RingWriter<ResponseHeader>::Room;

  // What the latest datagram's route header was made from.
  struct RouteHeaderKey {
    uint64_t flow = UINT64_MAX;
    uint64_t payload = 0;  // Its length, and in the lowest bit whether it has immediate data.

    bool operator==(const RouteHeaderKey&) const = default;
  };

  // A batch ends soon enough for the program to post more receives, and for other channels to run:
  // after 32 messages, of which every 2 KiB counts as one more.
  uint64_t start_batch(Expect expect) {
    batch_end_ = consumed() + (expect == Expect::one ? 1 : 32);
    return consumed();
  }
  void spend(size_t bytes) { batch_end_ -= std::min(batch_end_, bytes / 2048); }
  [[gnu::always_inline]] void pop(ConstBytes payload) {
    if (payload.size() >= long_payload_bytes) [[unlikely]]
      spend(payload.size());
    requests_.pop(payload);
  }

  [[gnu::noinline]] bool help();
  bool serve_some();
  inline bool take_ack();
  inline bool deliver_short(ConstBytes payload);
  inline core::QueuePair* short_target(const RequestHeader& header) const;
  [[gnu::noinline]] bool deliver_other_short();
  bool read_short(core::QueuePair& qp, const Request& request);

  inline core::Datagram datagram_in(const RequestHeader& header, ConstBytes payload);
  [[gnu::noinline]] void make_route_header(uint64_t flow, uint64_t payload);
  inline void acknowledge(unsigned served, uint64_t responses_before);
  [[gnu::noinline]] void acknowledge_to_sleeper();
  Room reserve_response(uint32_t size);
  void respond(const Room& room, const ResponseHeader& header);

  // Returns false, having done nothing, if there is no room for a response.
  bool serve(const Message& message);
  void serve_datagram(const Message& message);
  core::Failure answer(core::QueuePair& qp, Request& request, const Message& message,
                       const Room& room);
  core::Failure fetch(core::QueuePair& qp, const Request& request, const Message& message);
  CopyResult fetch_bytes(const core::QueuePair& qp, uint16_t source, std::span<const ibv_sge> sges,
                         Extent extent, const core::Segments& target);
  void refuse(const RequestHeader& request, ResponseHeader::Kind kind,
              core::Failure failure = core::Failure::none, uint8_t rnr_timer = 0);

  core::Nic& nic_;
  core::Shard& shard_;
  Slot requester_;
  ChannelEnd end_;
  RingReader<RequestHeader> requests_;
  uint32_t first_short_peer_;  // The short_peer() of a QP whose peer has index 0.
  // The same until the first refusal. Then it matches no QP, so that `skipping_` is looked at.
  uint32_t first_unrefused_peer_ = first_short_peer_;
  uint32_t latest_ack_ = 0;
  OutboundChannel* reverse_ = nullptr;
  uint64_t position_seen_ = 0;
  uint64_t batch_end_ = 0;
  RouteHeaderKey route_header_key_;
  protocol::RouteHeader route_header_{};
  RingWriter<ResponseHeader> responses_;
  std::bitset<qpns_per_slot> skipping_;  // By requester QP: refused, and not yet restarted.
};

}  // namespace urnic::direct
