// The requester's short path: a request goes into the ring, or to the peer's memory, while it is
// being posted. It declines whatever is unusual, as core/short_path.hpp describes.
#pragma once

#include "adapter/core/short_path.hpp"
#include "adapter/transport/direct/engine/requester.hpp"

namespace urnic::direct {

inline uint32_t short_payload_bytes(const Request& request) {
  return request.operation == Operation::read ? sizeof(Extent) : request.length;
}

// For a READ or a plain WRITE. The other choice is a copy, which needs nothing in flight.
[[gnu::always_inline]] inline bool Requester::takes_ring(const Request& request) {
  if (request.rkey == mapped_.key || is_long(request)) return false;
  const fabric::PeerState& peer = outbound_->end().shared_state();
  if (!peer.has_mapped(request.rkey) || peer.backing_in(core::row_index(request.rkey)) != nullptr)
    return false;
  if (sends_.in_flight() == 0 && !starts_burst()) return false;
  burst_.on_ring_request();
  // A request of several pieces is left to the general path.
  if (request.length > max_payload_bytes) by_value_position_ = sends_.position();
  return true;
}

[[gnu::always_inline]] inline bool Requester::fill_short(const Request& request,
                                                         const std::byte* local, Bytes payload) {
  if (request.operation != Operation::read)
    return core::guarded_copy(payload.data(), local, payload.size());
  copy_bytes(payload.data(), bytes_of(Extent{0, request.length}));
  return true;
}

[[gnu::always_inline]] inline void Requester::publish_short(const Request& request, uint8_t flags,
                                                            const OutboundChannel::Room& room) {
  outbound_->publish_short(room, header_of(request, qp_.peer(), qp_.number(), flags), this);
}

// A READ or WRITE on a mapped region is a load or a store.
[[gnu::always_inline]] inline bool Requester::copy_short(const Request& request, std::byte* local,
                                                         bool signalled) {
  if (request.rkey == mapped_.key) [[likely]] {
    ChannelEnd& end = outbound_->end();
    const ChannelEnd::CopyGuard guard(end, {qp_.peer(), request.rkey});
    if (mapped_.grants(request.rkey, end.withdrawals(),
                       core::row_of(request.operation).remote_rights, request.address,
                       request.length) &&
        end.header().is_alive()) [[likely]] {
      std::byte* there = mapped_.at(request.address);
      const bool writes = request.operation == Operation::write;
      if (!core::dma::store_in_order(writes ? there : local, writes ? local : there,
                                     request.length)) [[unlikely]]
        return false;
      core::Counters& counters = *qp_.send_shard().counters;
      counters.add(core::Counter::direct_single_copy_bytes, request.length);
      counters.add(core::Counter::direct_mapped_requests);
      return true;
    }
  }
  return look_up_and_copy(request.operation, request.rkey, request.address, {local, request.length},
                          signalled);
}

[[gnu::always_inline]] inline Requester::Posted Requester::post_short(
    const core::ShortRequest& work) {
  const Request& request = work.request;
  std::byte* local = nullptr;
  // A closed channel has no room, and its peer is not alive.
  if (restarts_ ||
      !sends_.admit_short(work, local,
                          core::consumes_receive(request) ? max_payload_bytes : max_copy_bytes))
      [[unlikely]]
    return Posted::declined;
  if (sends_.has_unsent()) [[unlikely]]
    return awaits_room_ ? Posted::must_queue : Posted::declined;

  if (!core::consumes_receive(request) && !takes_ring(request)) {
    if (!sends_.can_complete_at_once(work) || !copy_short(request, local, work.signalled))
        [[unlikely]]
      return Posted::declined;
    sends_.complete_at_once(work);
    return Posted::done;
  }
  if (request.length > max_payload_bytes) [[unlikely]]
    return Posted::declined;
  const OutboundChannel::Room room = outbound_->reserve(short_payload_bytes(request));
  if (!room) [[unlikely]]
    return Posted::must_queue;
  if (!sends_.write_short(work) || !fill_short(request, local, room.bytes())) [[unlikely]]
    return Posted::declined;
  publish_short(request, work.flags, room);
  sends_.append_sent(request.operation);
  return Posted::done;
}

// WQEs that wait for anything but room need the requester's task.
[[gnu::always_inline]] inline bool Requester::complete_short(uint32_t count) {
  if (!sends_.can_complete_short(count) || (sends_.has_unsent() && !awaits_room_)) [[unlikely]]
    return false;
  retries_.reset();
  sends_.complete_short(count);
  return true;
}

inline bool Requester::complete_short_read(ConstBytes response) {
  return sends_.store_short(response) && complete_short(1);
}

}  // namespace urnic::direct
