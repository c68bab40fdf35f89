#include "adapter/transport/roce/engine/transmitter.hpp"

#include "adapter/diagnostics/trace/trace.hpp"
#include "protocol/crc32.hpp"

namespace urnic::roce {
namespace {

constexpr Duration ack_hold = 30us;
using protocol::ack_bytes;

}  // namespace

Transmitter::Transmitter(base::Scheduler& scheduler, Port& port)
    : scheduler_(scheduler), port_(port), gatherer_(scheduler), hold_timer_(scheduler, [this] {
        delayed_ack_backoff_.on_failure();
        release_held_ack();
      }) {}

std::shared_ptr<PeerWindow> Transmitter::window_to(const Path& path, Slot slot) {
  const std::pair peer(path.destination, slot);
  if (const auto known = windows_.find(peer); known != windows_.end() && !known->second.expired())
    return known->second.lock();
  std::erase_if(windows_, [](const auto& each) { return each.second.expired(); });
  // It lies above the sum of the QPs' shares, and below what the peer's socket holds.
  auto window = std::make_shared<PeerWindow>(scheduler_, port_.window_bytes() * 5 / 4);
  windows_[peer] = window;
  return window;
}

void Transmitter::start_batch(const Path& path, Slot slot, size_t size) {
  if (!batches_.can_add_batch()) send_batches();
  batches_.add_batch(path, slot, size);
}

Bytes Transmitter::begin(const Path& path, const protocol::Packet& packet, size_t payload_bytes) {
  const Slot slot = slot_of(packet.destination);
  const size_t size = protocol::packet_bytes(*packet.opcode, payload_bytes);
  if (!batches_.can_extend(path, slot, size)) start_batch(path, slot, size);
  begun_bytes_ = size;
  is_folded_ = false;
  return protocol::write_headers(packet, payload_bytes, batches_.next(size));
}

bool Transmitter::copy_and_fold(Bytes payload, const std::byte* from) {
  using protocol::FoldedBytes;
  FoldedBytes folded;
  is_folded_ = FoldedBytes::is_supported() &&
               core::guarded_copy_and_fold(payload.data(), from, payload.size(),
                                           FoldedBytes::factors.data(), &folded, 0);
  if (is_folded_) copy_bytes(std::to_address(payload.end()), bytes_of(folded.remainder()));
  return is_folded_;
}

void Transmitter::commit() {
  trace::packet_sent(batches_.latest_path().destination, batches_.next(begun_bytes_));
  batches_.commit(begun_bytes_, is_folded_);
}

bool Transmitter::add_request(core::QueuePair& qp, core::SendWqe& wqe, uint32_t index,
                              const Path& path, protocol::Packet& packet) {
  const Request& request = wqe.request();
  const uint32_t offset = index * qp.mtu();
  const uint32_t rest = carries_payload(request.operation) ? request.length - offset : 0;
  const uint32_t size = std::min(rest, qp.mtu());
  packet.request = request;
  Position position = position_of(index == 0, size == rest);
  if (wqe.is_split) {
    position = Position::only;
    packet.request.address += offset;
    packet.request.length = size;
  }
  packet.opcode = &protocol::request_opcode(qp.service(), request, position);
  const Bytes payload = begin(path, packet, size);
  const std::byte* place = size == qp.mtu() ? qp.sends().place_of(wqe) : nullptr;
  if ((place == nullptr || !copy_and_fold(payload, place + offset)) &&
      !qp.sends().fetch(wqe, offset, payload)) {
    return false;
  }
  is_reliable(qp.service()) ? commit_request() : commit();
  // Each reply predicts only the next one, or a stream after a ping-pong would be taken for more of
  // it.
  write_is_due_ |= std::exchange(peer_answers_by_write_, false);
  return true;
}

void Transmitter::send_batches() {
  const Bytes ack = batches_.next(ack_bytes);
  const std::span<const Batch> batches = batches_.take();
  deferrable_bytes_ = bytes_seen_ = 0;
  gatherer_.on_sent();
  const bool has_reply =
      held_ && std::ranges::any_of(batches, [this](const Batch& batch) {
        return batch.slot == slot_of(held_->packet.destination) && batch.path == held_->path;
      });
  if (!has_reply) return port_.send_all(batches);
  if (batches.size() == 1) {
    port_.send_with_ack(write_held_ack(ack), batches.front());
  } else {
    port_.send(write_held_ack(ack));
    port_.send_all(batches);
  }
  delayed_ack_backoff_.on_success();
  forget_held_ack();
}

void Transmitter::gather_or_flush() {
  const size_t bytes = batches_.bytes();
  const bool has_grown = std::exchange(bytes_seen_, bytes) != bytes;
  if (!has_grown || deferrable_bytes_ != bytes) return flush();
  if (!gatherer_.may_hold()) send_batches();
}

void Transmitter::publish_due() {
  const Time due =
      std::min(gatherer_.due(), scheduler_.has_tasks() ? Time{} : scheduler_.next_deadline());
  if (due != this->due()) due_.store(due, std::memory_order_relaxed);
}

void Transmitter::add_lazily(const Path& path, const protocol::Packet& ack) {
  if (held_) {
    delayed_ack_backoff_.on_failure();
    release_held_ack();
  }
  // A held ACK goes before the batch. If it overtook a response there, that would count as lost.
  if (!batches_.empty() || !replies_are_quick_ || !delayed_ack_backoff_.should_try())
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
