#include "adapter/transport/roce/wire_shard.hpp"

namespace urnic::roce {

using core::Counter;
using core::Polled;

WireShard::WireShard(Link& link, core::Shard& shard, const base::Scheduler& clock)
    : link_(link),
      shard_(shard),
      scheduler_(clock.clock()),
      reader_(shard.index),
      transmitter_(scheduler_, *this) {
  transmitter_.expect_quick_replies(true);
}

udp::Sender& WireShard::sender() {
  if (!sender_ && shard_.index != 0) sender_ = link_.open_sender(*shard_.counters);
  return sender_ ? *sender_ : link_.shared_sender();
}

void WireShard::send_all(std::span<const Batch> batches) {
  if (!link_.is_impaired) [[likely]]
    return transmit(batches);
  for (const Batch& batch : batches) link_.send_impaired(batch);
}

void WireShard::transmit(std::span<const Batch> batches) {
  for (const Batch& batch : batches) reader_.note_send(batch.path.destination.family());
  if (!transmitter_.is_short()) link_.note_use();
  sender().send_all(batches);
}

void WireShard::send_with_ack(const Batch& ack, const Batch& reply) {
  Batch both = reply;
  both.packets = {reply.packets.data(), reply.packets.size() + ack.packets.size()};
  const bool is_one_batch = !link_.is_impaired && sender().delivers_ack_first(both);
  is_one_batch ? send(both) : Port::send_with_ack(ack, reply);
}

// Returns false at the first packet that it leaves to the general path.
bool WireShard::deliver_short(udp::ReceivedBatch& batch) {
  protocol::Packet packet;
  Endpoint* endpoint = nullptr;
  for (Qpn latest{}; !batch.empty(); batch.pop()) {
    const ConstBytes bytes = batch.front();
    if (protocol::parse(bytes, packet) != protocol::ParseError::none || !batch.check_icrc())
      return false;
    if (std::exchange(latest, packet.destination) != packet.destination)
      endpoint = link_.short_endpoint(packet.destination);
    if (endpoint == nullptr || !endpoint->receive_short(packet, batch.origin(), transmitter_))
      return false;
    shard_.counters->add(Counter::wire_packets_received);
    shard_.counters->add(Counter::wire_octets_received, bytes.size());
  }
  return true;
}

// After an empty poll a short batch is probably all that has come, and the program is waiting for
// it.
Polled WireShard::receive_short(udp::RxQueue& rx) {
  Polled result = Polled::nothing;
  bool expects_more = !socket_was_empty_;
  for (unsigned left = udp::max_batches_at_once; left != 0; --left) {
    const Polled taken = rx.take(reader_);
    socket_was_empty_ = taken != Polled::worked;
    result |= taken;
    if (socket_was_empty_) break;
    expects_more |= reader_.batch().is_long();
    if (!deliver_short(reader_.batch())) {
      rx.decline(reader_);
      return Polled::declined;
    }
    if (!expects_more) break;
  }
  return result;
}

Polled WireShard::poll_short(udp::RxQueue& rx) {
  const Transmitter::ShortScope scope(transmitter_);
  transmitter_.flush();
  Polled result = Polled::declined;
  try {
    result = receive_short(rx);
    if (result == Polled::declined) return result;
    if (scheduler_.run_tasks()) result = Polled::worked;
  } catch (const std::bad_alloc&) {
    // The queues of READs are made on first use. What is lost here is sent again.
    return Polled::declined;
  }
  transmitter_.flush();
  const bool reads_clock = ++polls_ % 8 == 0;
  if (scope.has_declined() || (reads_clock && scheduler_.has_expired_timer(scheduler_.now())))
    return Polled::declined;
  transmitter_.publish_due();
  return result;
}

}  // namespace urnic::roce
