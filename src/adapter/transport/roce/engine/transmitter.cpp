#include "adapter/transport/roce/engine/transmitter.hpp"

#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::roce {
namespace {

constexpr Duration ack_hold = 30us;
using protocol::ack_bytes;

// The first two posts of a burst are sent at once: they are often a WRITE and the SEND that
// follows.
constexpr unsigned prompt_posts = 2;
constexpr Duration gather_time = 20us;
// If a batch waits this long, the program has stopped posting, and holding it back was wrong.
constexpr Duration max_gather_delay = 100us;

}  // namespace

Transmitter::Transmitter(base::Scheduler& scheduler, Port& port)
    : scheduler_(scheduler),
      port_(port),
      staging_(max_batch_bytes + ack_bytes),
      hold_timer_(scheduler, [this] {
        delayed_ack_backoff_.on_failure();
        release_held_ack();
      }) {}

bool Transmitter::batch_takes(const Path& path, Slot slot, size_t size) const {
  const bool ended_by_short_packet = used_ != count_ * batch_.segment_bytes;
  return size <= batch_.segment_bytes && !ended_by_short_packet && count_ < max_batch_packets &&
         used_ + size <= max_batch_bytes && slot == batch_.slot && path == batch_.path;
}

Bytes Transmitter::begin(const Path& path, const protocol::Packet& packet, size_t payload_bytes) {
  const Slot slot = slot_of(packet.destination);
  const size_t size = protocol::packet_bytes(*packet.opcode, payload_bytes);
  if (used_ != 0 && !batch_takes(path, slot, size)) send_batch();
  if (used_ == 0) batch_ = {path, slot, size, {}};
  begun_bytes_ = size;
  return protocol::write_headers(packet, payload_bytes, Bytes(staging_).subspan(used_, size));
}

void Transmitter::commit() {
  assert(used_ + begun_bytes_ <= staging_.size() && count_ < max_batch_packets);
  trace::packet_sent(batch_.path.destination, Bytes(staging_).subspan(used_, begun_bytes_));
  used_ += begun_bytes_;
  ++count_;
}

bool Transmitter::add_request(core::QueuePair& qp, core::SendWqe& wqe, uint32_t index,
                              const Path& path, protocol::Packet& packet) {
  const Request& request = wqe.request();
  const uint32_t offset = index * qp.mtu();
  const uint32_t rest = carries_payload(request.operation) ? request.length - offset : 0;
  const uint32_t size = std::min(rest, qp.mtu());
  packet.request = request;
  packet.opcode =
      &protocol::request_opcode(qp.service(), request, position_of(index == 0, size == rest));
  if (!qp.sends().fetch(wqe, offset, begin(path, packet, size))) return false;
  commit();
  // An unreliable request completes now and its program may then exit, so it is never held back.
  if (packet.opcode->position == Position::only && is_reliable(qp.service())) ++deferrable_packets_;
  // Each reply predicts only the next one, or a stream after a ping-pong would be taken for more of
  // it.
  write_is_due_ |= std::exchange(peer_answers_by_write_, false);
  return true;
}

void Transmitter::send_batch() {
  const Bytes ack = Bytes(staging_).subspan(used_, ack_bytes);
  batch_.packets = Bytes(staging_).first(std::exchange(used_, 0));
  count_ = deferrable_packets_ = burst_.bytes_seen = 0;
  burst_.waiting_since = never;
  const bool is_reply =
      held_ && batch_.slot == slot_of(held_->packet.destination) && batch_.path == held_->path;
  if (!is_reply) return port_.send(batch_);
  port_.send_with_ack(write_held_ack(ack), batch_);
  delayed_ack_backoff_.on_success();
  forget_held_ack();
}

void Transmitter::gather_or_flush() {
  const bool has_grown = std::exchange(burst_.bytes_seen, used_) != used_;
  if (!has_grown || deferrable_packets_ != count_) return flush();
  if (burst_.posts <= prompt_posts && ++burst_.posts > prompt_posts)
    burst_.gathers = gather_backoff_.should_try();
  if (!burst_.gathers) return send_batch();

  const Time now = scheduler_.now();
  burst_.waiting_since = std::min(burst_.waiting_since, now);
  if (now - burst_.waiting_since > max_gather_delay) {
    flush();
  } else if (now - burst_.waiting_since > gather_time) {
    send_batch();
  }
}

void Transmitter::end_burst() {
  const Time waiting_since = std::exchange(burst_, {}).waiting_since;
  if (waiting_since == never) return;
  if (scheduler_.now() - waiting_since > max_gather_delay) {
    gather_backoff_.on_failure();
  } else {
    gather_backoff_.on_success();
  }
}

void Transmitter::add_lazily(const Path& path, const protocol::Packet& ack) {
  if (held_) {
    delayed_ack_backoff_.on_failure();
    release_held_ack();
  }
  // A held ACK goes before the batch. If it overtook a response there, that would count as lost.
  if (used_ != 0 || !replies_are_quick_ || !delayed_ack_backoff_.should_try())
    return add(path, ack);
  held_ = {path, ack};
  hold_timer_.start(ack_hold);

  std::array<std::byte, ack_bytes> bytes{};
  protocol::write_headers(ack, 0, bytes);
  port_.set_exit_message({path, slot_of(ack.destination), bytes.size(), bytes});
}

void Transmitter::release_held_ack() {
  if (!held_) return;
  std::array<std::byte, ack_bytes> bytes{};
  port_.send(write_held_ack(bytes));
  forget_held_ack();
}

Batch Transmitter::write_held_ack(Bytes into) const {
  protocol::write_headers(held_->packet, 0, into);
  trace::packet_sent(held_->path.destination, into);
  return {held_->path, slot_of(held_->packet.destination), into.size(), into};
}

void Transmitter::forget_held_ack() {
  held_.reset();
  hold_timer_.stop();
  port_.set_exit_message({});
}

}  // namespace urnic::roce
