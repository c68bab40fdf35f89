#include "adapter/transport/direct/engine/short_path.hpp"

namespace urnic::direct {

bool Requester::starts_burst() {
  return outbound_->end().peer().forbids_copies || burst_.take_burst();
}

bool Requester::look_up_and_copy(Operation operation, Key rkey, uint64_t address,
                                 const iovec& local, bool signalled) {
  const auto length = static_cast<uint32_t>(local.iov_len);
  ChannelEnd& end = outbound_->end();
  mapped_ = {};
  if (!end.shared_state().has_mapped(rkey)) return false;
  const ChannelEnd::CopyGuard guard(end, {qp_.peer(), rkey});
  const uint64_t withdrawals = end.withdrawals();
  Remote remote;
  if (!locate({.operation = operation, .length = length, .rkey = rkey, .address = address}, length,
              remote)) {
    return false;
  }
  const bool is_attached = remote.backing == nullptr && !end.peer().is_self;
  if (is_attached) burst_.before_copy(sends_.has_unpolled());
  const CopyResult result =
      end.copy(operation == Operation::write ? Direction::write : Direction::read,
               core::Segments(local), remote);
  if (is_attached) burst_.after_copy(signalled);
  if (result != CopyResult::copied && result != CopyResult::mapped) {
    // The peer may still be copying its half, so the general path must not try another copy.
    by_value_position_ = sends_.position();
    return false;
  }
  qp_.count(core::Counter::direct_single_copy_bytes, length);
  if (result == CopyResult::copied) return true;
  qp_.count(core::Counter::direct_mapped_requests);
  remember_mapping(rkey, remote, withdrawals);
  return true;
}

// Remembers as much of the region as one mapping holds.
void Requester::remember_mapping(Key rkey, const Remote& remote, uint64_t withdrawals) {
  ChannelEnd& end = outbound_->end();
  const core::Grant grant = end.shared_state().keys().row(core::row_index(rkey)).grant;
  const fabric::Backing& backing = *remote.backing;
  const uint64_t first =
      std::max(address_of(remote.segments.pieces().front().iov_base), backing.bytes.begin);
  const uint64_t lead = (backing.offset + (first - backing.bytes.begin)) % extent_bytes;
  const base::Range part = base::Range{first - std::min(first, lead), first + (extent_bytes - lead)}
                               .within(backing.bytes)
                               .within({grant.host, grant.host + grant.length});
  std::byte* bytes =
      part.empty() ? nullptr : end.mapping_of(&backing, {part.begin, part.begin + 1});
  if (bytes == nullptr) return;
  const uint32_t qp_rights = end.header().qps[index_of(qp_.peer())].access.load();
  const uint64_t start = grant.start + (part.begin - grant.host);
  mapped_ = {rkey,        grant.access & qp_rights, withdrawals, start,
             part.size(), address_of(bytes) - start};
}

// Sends the WQEs that are queued.
Requester::Sent Requester::send_short() {
  if (!is_ready()) return Sent::declined;
  uint64_t copied_bytes = 0;
  while (sends_.has_unsent()) {
    std::byte* local = nullptr;
    const core::SendWqe* wqe = sends_.next_short(local);
    if (wqe == nullptr || sends_.position() == by_value_position_) return Sent::declined;
    const Request& request = wqe->request();
    if (!core::consumes_receive(request) && !takes_ring(request)) {
      copied_bytes += request.length;
      const bool may_copy =
          sends_.in_flight() == 0 && copied_bytes <= max_copy_bytes && sends_.can_complete_short(1);
      if (!may_copy || !copy_short(request, local, wqe->signalled)) return Sent::declined;
      sends_.advance_short(*wqe);
      sends_.complete_short(1);
      continue;
    }
    if (request.length > max_payload_bytes) return Sent::declined;
    const OutboundChannel::Room room = outbound_->reserve(short_payload_bytes(request));
    if (!room) return Sent::no_room;
    if (!fill_short(request, local, room.bytes())) return Sent::declined;
    publish_short(request, flags_of(request, wqe->signalled), room);
    sends_.advance_short(*wqe);
  }
  return Sent::all;
}

bool Requester::send_committed() {
  if (awaits_room_) return true;
  const Sent sent = send_short();
  if (sent == Sent::no_room) await_room(true);
  return sent != Sent::declined;
}

Requester::Sent Requester::resume_short() {
  const Sent sent = send_short();
  awaits_room_ = sent != Sent::all;
  return sent;
}

}  // namespace urnic::direct
