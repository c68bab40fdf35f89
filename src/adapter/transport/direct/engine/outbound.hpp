// The requester's end of a channel: hands out room in the ring, and tells each QP how its requests
// ended.
#pragma once

#include <vector>

#include "adapter/transport/direct/engine/channel_end.hpp"
#include "adapter/transport/direct/engine/pending_runs.hpp"

namespace urnic::direct {

class OutboundChannel {
 public:
  using Room = RingWriter<RequestHeader>::Room;

  // The channel adds itself to `active`, which must have room, when it has something to wait for.
  OutboundChannel(std::unique_ptr<PeerProcess> peer, uint8_t peer_shard,
                  const base::Scheduler& clock, std::vector<OutboundChannel*>& active);

  uint64_t position() const { return requests_.position(); }
  ChannelEnd& end() { return end_; }
  // Short requests then carry this count of the reverse channel's consumed requests.
  void acknowledge_from(const uint64_t* consumed) {
    reverse_consumed_ = consumed != nullptr ? consumed : &none_consumed;
  }

  [[gnu::always_inline]] Room reserve(uint32_t payload_bytes) const {
    return requests_.reserve(payload_bytes);
  }
  void publish(const Room& room, const RequestHeader& header, const Pending& pending);
  // For a whole request. A datagram has no `requester`, because nothing waits for it.
  [[gnu::always_inline]] void publish_short(const Room& room, RequestHeader header,
                                            Requester* requester) {
    header.srq_or_ack = static_cast<uint32_t>(*reverse_consumed_);
    header.flags |= RequestHeader::acknowledges;
    requests_.write(room, header);
    pending_.add_whole(position(), requester);
    if (requester != nullptr) await(position() + 1);
    if (header.operation == Operation::read) patience_ = 0;
    const bool gives_cqe = header.operation == Operation::send || header.tag_kind == Tag::immediate;
    if (gives_cqe && end_.other_side_sleeps()) [[unlikely]]
      return publish_with_event(*room.line);
    requests_.publish(*room.line);
    end_.ring();
  }

  // Makes room in the queues of waiters, so that waiting needs no memory.
  void add_requester();
  void remove_requester() { --requesters_; }
  // Tells the requester when the ring may have room again. One that has just had room queues behind
  // the others, so that a busy QP cannot keep the ring to itself.
  void await_room(Requester& requester, bool had_room);
  // Makes the responder ring the doorbell for every request that it consumes.
  void note_backlog();
  // Cancels all callbacks to the requester.
  void forget(const Requester& requester);

  bool is_slow_for(Operation operation) const {
    const ChannelMemory& memory = end_.memory();
    return (operation == Operation::read ? memory.responses.is_slow : memory.requests.is_slow)
        .load(std::memory_order_relaxed);
  }
  bool responder_fetches() const { return responder_fetches_; }
  bool is_busy() const { return retired_ < awaited_ || owes_room_; }

  // The short path. is_due() returns whether a poll should read the responder's line.
  bool is_due() const { return polls_waited_ >= patience_ && retired_ < awaited_; }
  void count_poll() { ++polls_waited_; }
  [[gnu::noinline]] Polled collect_short();
  // A lone request has come in the reverse channel. If the last one got a reply, the line for the
  // next reply is fetched now, while the program works on the request.
  void expect_reply() {
    if (std::exchange(position_at_request_, position()) != position()) requests_.prefetch_next();
  }
  // A request in the reverse channel has carried the responder's count.
  [[gnu::noinline]] Polled on_ack(uint32_t consumed);

  // Returns whether anything happened.
  bool collect();
  // Returns true, and expects to be taken out of `active`, if it has long had nothing to wait for.
  bool deactivate_if_idle();
  // For a closed channel: tells each requester that no response will come.
  void abandon();

  // Since when datagrams have found the ring full.
  Time full_since = never;
  OutboundChannel* next_to_same_peer = nullptr;

 private:
  static constexpr uint64_t none_consumed = 0;
  // A reply usually comes within so many polls.
  static constexpr uint32_t polls_for_a_reply = 192;

  [[gnu::always_inline]] void await(uint64_t position) {
    awaited_ = position;
    polls_waited_ = 0;
    if (!is_active_) [[unlikely]]
      activate();
  }
  [[gnu::noinline]] void activate();
  [[gnu::noinline]] void publish_with_event(RingMemory<RequestHeader>::Line& line);
  template <typename Complete>
  bool retire_before(uint64_t position, Complete complete);
  void retire_before(uint64_t position);
  [[gnu::noinline]] bool retire_short_before(uint64_t position);
  Polled retire_short(uint64_t consumed);
  [[gnu::noinline]] bool take_short_results();
  [[gnu::noinline]] bool resume_waiting();
  void wake_waiting();
  void clear_backlog();

  ChannelEnd end_;
  const uint64_t* reverse_consumed_ = &none_consumed;
  uint64_t retired_ = 0;
  uint64_t awaited_ = 0;  // Nothing waits for the messages from here on.
  // Reading the responder's count takes its cache line away, which delays its reply. So while
  // replies have been bringing the count, so many polls leave it alone.
  uint64_t patience_ = 0;
  uint64_t polls_waited_ = 0;
  uint64_t position_at_request_ = 0;
  bool is_active_ = false;
  bool has_backlog_ = false;
  bool owes_room_ = false;  // The short path has made room, but has not resumed every waiter.
  bool responder_fetches_ = true;
  RingReader<ResponseHeader> responses_;
  PendingRuns pending_;
  RingWriter<RequestHeader> requests_;
  std::vector<OutboundChannel*>& active_;
  std::vector<Requester*> waiting_;
  std::vector<Requester*> waiting_again_;
  size_t requesters_ = 0;
};

}  // namespace urnic::direct
