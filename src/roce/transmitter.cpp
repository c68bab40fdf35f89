#include "roce/transmitter.hpp"

#include "observe/trace.hpp"

namespace urnic::roce {
namespace {

// The limits of UDP segmentation on every kernel that has it.
constexpr size_t max_batch_bytes = 65507;
constexpr size_t max_batch_packets = 64;

constexpr Duration ack_hold = 8us;
constexpr unsigned max_penalty = 1024;
constexpr size_t ack_bytes = wire::bth_bytes + 4 + wire::icrc_bytes;

}  // namespace

Transmitter::Transmitter(base::Agenda& agenda, Port& port)
    : port_(port), staging_(max_batch_bytes), hold_timer_(agenda, [this] {
        penalty_ = std::min(2 * penalty_ + 1, max_penalty);
        acks_before_next_hold_ = penalty_;
        release_held_ack();
      }) {}

bool Transmitter::batch_takes(const Path& path, Slot slot, size_t size) const {
  const bool ended_by_short_packet = used_ != count_ * batch_.segment_bytes;
  return size <= batch_.segment_bytes && !ended_by_short_packet && count_ < max_batch_packets &&
         used_ + size <= max_batch_bytes && slot == batch_.slot && path == batch_.path;
}

Bytes Transmitter::begin(const Path& path, const wire::Packet& packet, size_t payload_bytes) {
  const Slot slot = slot_of(packet.destination);
  const size_t size = wire::packet_bytes(*packet.opcode, payload_bytes);
  if (used_ != 0 && !batch_takes(path, slot, size)) send_batch();
  if (used_ == 0) batch_ = {path, slot, size, {}};
  begun_bytes_ = size;
  return wire::write_headers(packet, payload_bytes, Bytes(staging_).subspan(used_, size));
}

void Transmitter::commit() {
  trace::packet_sent(batch_.path.destination, Bytes(staging_).subspan(used_, begun_bytes_));
  used_ += begun_bytes_;
  ++count_;
}

bool Transmitter::add_request(nic::QueuePair& qp, nic::SendEntry& entry, uint32_t index,
                              const Path& path, wire::Packet& packet) {
  const Request& request = entry.request();
  const uint32_t offset = index * qp.mtu();
  const uint32_t rest = carries_payload(request.operation) ? request.length - offset : 0;
  const uint32_t size = std::min(rest, qp.mtu());
  packet.request = request;
  packet.opcode =
      &wire::request_opcode(qp.service(), request, position_of(index == 0, size == rest));
  if (!qp.sends().fetch(entry, offset, begin(path, packet, size))) return false;
  commit();
  return true;
}

void Transmitter::send_batch() {
  const bool ack_rides =
      held_ && batch_takes(held_->path, slot_of(held_->packet.destination), ack_bytes);
  if (ack_rides) {
    wire::write_headers(held_->packet, 0, Bytes(staging_).subspan(used_, ack_bytes));
    trace::packet_sent(batch_.path.destination, Bytes(staging_).subspan(used_, ack_bytes));
    used_ += ack_bytes;
  }
  batch_.packets = Bytes(staging_).first(std::exchange(used_, 0));
  count_ = 0;
  port_.send(batch_);
  if (ack_rides) {
    penalty_ = 0;
    forget_held_ack();
  }
}

void Transmitter::add_lazily(const Path& path, const wire::Packet& ack) {
  if (!replies_are_quick_ || acks_before_next_hold_ > 0 || held_) {
    if (acks_before_next_hold_ > 0) --acks_before_next_hold_;
    release_held_ack();
    return add(path, ack);
  }
  held_ = {path, ack};
  hold_timer_.start(ack_hold);

  std::array<std::byte, ack_bytes> bytes{};
  wire::write_headers(ack, 0, bytes);
  port_.bequeath({path, slot_of(ack.destination), bytes.size(), bytes});
}

void Transmitter::release_held_ack() {
  if (!held_) return;
  const HeldAck ack = *held_;
  held_.reset();
  add(ack.path, ack.packet);
  flush();
  forget_held_ack();
}

void Transmitter::forget_held_ack() {
  held_.reset();
  hold_timer_.stop();
  port_.bequeath({});
}

}  // namespace urnic::roce
