// The requester's short path: sends a short WQE while it is being posted, with no task between.
// It declines whatever is unusual, as core/short_path.hpp describes.
#include "adapter/core/short_path.hpp"

#include "adapter/transport/direct/engine/requester.hpp"

namespace urnic::direct {

static_assert(core::max_short_bytes <= max_payload_bytes);

// A READ or WRITE on a mapped region is a load or a store.
[[gnu::noinline, gnu::flatten]] bool Requester::copy_short(core::SendWqe& wqe, std::byte* local) {
  const Request& request = wqe.request();
  ChannelEnd& end = outbound_->end();
  {
    const ChannelEnd::CopyGuard guard(end);
    const fabric::SharedStateView& shared_state = end.shared_state();
    const fabric::PublishedQp& peer = shared_state->qps[index_of(qp_.peer())];
    if (!peer.is_connected_to(qp_.number()) ||
        !core::qp_permits(peer.access.load(), request.operation)) [[unlikely]] {
      return false;
    }
    const std::byte* there =
        core::KeyView(shared_state->keys.data())
            .locate(peer.domain, core::row_of(request.operation).remote_rights, request);
    if (there == nullptr) [[unlikely]]
      return false;
    std::byte* mapping = end.mapping_of(shared_state->backings[core::row_index(request.rkey)].get(),
                                        {address_of(there), address_of(there) + request.length});
    const bool writes = request.operation == Operation::write;
    if (mapping == nullptr || !core::dma::store_in_order(writes ? mapping : local,
                                                         writes ? local : mapping, request.length))
        [[unlikely]] {
      return false;
    }
  }
  qp_.count(core::Counter::direct_single_copy_bytes, request.length);
  qp_.count(core::Counter::direct_mapped_requests);
  sends_.advance_short(wqe);
  sends_.complete_oldest(core::Route::direct);
  return true;
}

[[gnu::always_inline]] inline bool Requester::send_short(core::SendWqe& wqe, std::byte* local) {
  const Request& request = wqe.request();
  OutboundChannel& channel = *outbound_;
  if (!core::consumes_receive(request)) {
    const bool has_none_in_flight = sends_.in_flight() == 0;
    if (channel.end().shared_state()->backings[core::row_index(request.rkey)].get() != nullptr)
      return has_none_in_flight && copy_short(wqe, local);
    if (has_none_in_flight && !channel.end().peer().forbids_copies && !burst_.take_burst())
        [[unlikely]]
      return false;
    burst_.on_ring_request();
  }

  const bool reads = request.operation == Operation::read;
  const uint32_t payload_bytes = reads ? sizeof(Extent) : request.length;
  const std::optional<Bytes> payload = channel.reserve(payload_bytes);
  if (!payload) [[unlikely]]
    return false;
  if (reads) {
    copy_bytes(payload->data(), bytes_of(Extent{0, request.length}));
  } else if (!core::guarded_copy(payload->data(), local, payload_bytes)) [[unlikely]] {
    return false;
  }
  sends_.advance_short(wqe);
  channel.publish({.address = request.address,
                   .length = request.length,
                   .rkey = request.rkey,
                   .tag = request.tag,
                   .srq_number = 0,
                   .target = index_of(qp_.peer()),
                   .source = index_of(qp_.number()),
                   .operation = request.operation,
                   .tag_kind = request.tag_kind,
                   .position = Position::only,
                   .flags = request.solicited ? RequestHeader::solicited : uint8_t{0}},
                  payload_bytes, {this, 0, true});
  return true;
}

// Every wait for a retry sets `restarts_`, and every wait for room has a WQE that is started.
bool Requester::send_short() {
  if (restarts_ || outbound_->end().closed()) [[unlikely]]
    return false;
  do {
    std::byte* local = nullptr;
    core::SendWqe* wqe = sends_.next_short(local);
    if (wqe == nullptr || !send_short(*wqe, local)) [[unlikely]]
      return false;
  } while (sends_.has_unsent());
  return true;
}

void Requester::ring_doorbell() {
  if (!send_short()) task_.schedule();
}

}  // namespace urnic::direct
