#include "adapter/transport/direct/engine/requester.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::direct {
namespace {

using core::Counter;
using core::failed;
using core::Failure;
using Kind = ResponseHeader::Kind;

// After this many requests to mapped memory, it pays to wait for the ring to drain.
constexpr uint32_t stream_requests = 16;

}  // namespace

Requester::Requester(core::QueuePair& qp, std::shared_ptr<OutboundChannel> outbound)
    : qp_(qp),
      sends_(qp.sends()),
      outbound_(std::move(outbound)),
      task_(qp.nic().scheduler, [this] { run(); }),
      retries_(qp, task_),
      rto_timer_(qp.nic().scheduler,
                 [this] {
                   if (!spends_retry_ || retries_.on_timeout()) task_.schedule();
                 }),
      pacer_(qp.nic().scheduler, task_),
      burst_(qp.nic().scheduler) {
  outbound_->add_requester();
}

Requester::~Requester() {
  stop();
  outbound_->remove_requester();
}

void Requester::ring_doorbell() {
  if (!awaits_room_ && send_short() != Sent::all) task_.schedule();
}

void Requester::await_room(bool had_room) {
  awaits_room_ = true;
  outbound_->await_room(*this, had_room);
}

void Requester::stop() {
  retries_.reset();
  cancel();
}

void Requester::cancel() {
  outbound_->forget(*this);
  task_.cancel();
  rto_timer_.stop();
  pacer_.stop();
  awaits_room_ = false;
}

void Requester::run() {
  if (rto_timer_.running() || retries_.in_rnr_wait() || awaits_room_) return;
  send_some();
  if (sends_.has_unsent() && sends_.in_flight() != 0) outbound_->note_backlog();
}

void Requester::send_some() {
  uint64_t copied_bytes = 0;
  const uint64_t first_position = outbound_->position();
  while (core::SendWqe* wqe = send_short() == Sent::all ? nullptr : sends_.next()) {
    if (outbound_->end().closed()) {
      // WQEs in flight get their on_no_response() when the channel is dropped.
      if (sends_.in_flight() == 0) on_no_response();
      return;
    }
    if (qp_.is_impaired() && (offset_ == 0 || method_ == Method::direct_access))
      return leave_direct_path();
    if (copied_bytes >= max_copy_bytes) return task_.schedule();
    if (!pacer_.admits(qp_.rate_limit())) return;
    if (method_ == Method::undecided) method_ = choose_method(*wqe);
    if (method_ == Method::undecided) return;
    if (method_ == Method::direct_access && core::row_of(wqe->request().operation).is_one_word) {
      run_atomic_directly(*wqe);
    } else if (method_ == Method::direct_access) {
      copied_bytes += copy_directly(*wqe);
    } else if (!send_piece(*wqe)) {
      return await_room(outbound_->position() != first_position);
    }
  }
}

// The wire starts a READ or a WRITE again that has been copied in part.
void Requester::leave_direct_path() {
  offset_ = 0;
  method_ = Method::undecided;
  if (sends_.in_flight() != 0) return;
  cancel();
  qp_.transport().move_to_wire();
}

bool Requester::is_mapped(const Request& request) const {
  return outbound_->end().shared_state().backing_of(request.rkey) != nullptr;
}

bool Requester::can_bypass_ring(const Request& request) const {
  // The first request goes through the ring, so that the responder knows of us before we copy.
  if (restarts_ || request.tag_kind != Tag::none || qp_.service() == Service::xrc) return false;
  ChannelEnd& end = outbound_->end();
  if (request.operation == Operation::send || !end.shared_state().map(request.rkey)) return false;
  if (core::row_of(request.operation).is_one_word) {
    return is_mapped(request) && !end.shared_state()->checks_atomics &&
           !end.shared_state()->shares_domains.load(std::memory_order_relaxed) &&
           end.header().qps[index_of(qp_.peer())].responder_depth != 0;
  }
  return (request.operation == Operation::read || request.operation == Operation::write) &&
         (!end.peer().forbids_copies || is_mapped(request));
}

Requester::Method Requester::choose_method(const core::SendWqe& wqe) {
  const Request& request = wqe.request();
  // Only the ring moves bytes in pieces that are small enough to pace.
  if (sends_.position() == by_value_position_ || qp_.rate_limit().limits()) return Method::by_value;
  const bool is_long = this->is_long(request);
  uint32_t in_a_row = 0;
  if (can_bypass_ring(request)) {
    if (sends_.in_flight() == 0) return Method::direct_access;
    if (is_mapped(request)) in_a_row = mapped_in_a_row_ + 1;
    // Wait for the ring to drain, or a stream of requests would never leave it.
    if (is_long || in_a_row > stream_requests) return Method::undecided;
  }
  mapped_in_a_row_ = in_a_row;
  const bool is_fetched =
      is_long && carries_payload(request.operation) && outbound_->responder_fetches();
  return is_fetched ? Method::by_reference : Method::by_value;
}

bool Requester::locate(const Request& request, uint32_t size, Remote& remote) const {
  const fabric::PeerState& shared_state = outbound_->end().shared_state();
  const fabric::PublishedQp& peer = shared_state->qps[index_of(qp_.peer())];
  if (!peer.is_connected_to(qp_.number()) ||
      !core::qp_permits(peer.access.load(), request.operation) ||
      failed(shared_state.keys().translate_remote(
          {peer.domain, qp_.peer()}, core::row_of(request.operation).remote_rights, request.rkey,
          request.address, request.length, offset_, size, remote.segments))) {
    return false;
  }
  if (size == 0) return true;
  remote.backing = shared_state.backing_of(request.rkey);
  // While a deregistration waits for this copy, other threads may give the row to another region.
  std::atomic_thread_fence(std::memory_order_acquire);
  return shared_state.keys().find(request.rkey) != nullptr;
}

uint32_t Requester::copy_directly(core::SendWqe& wqe) {
  const Request& request = wqe.request();
  assert(sends_.in_flight() == 0 && !restarts_);
  const uint32_t size = std::min(request.length - offset_, max_copy_bytes);
  const auto direction = request.operation == Operation::write ? Direction::write : Direction::read;
  CopyResult result = CopyResult::failed;

  if (core::Segments local; sends_.locate(wqe, offset_, size, local)) {
    const ChannelEnd::CopyGuard guard(outbound_->end(), {qp_.peer(), request.rkey});
    Remote remote;
    if (locate(request, size, remote)) result = outbound_->end().copy(direction, local, remote);
  }

  const bool copied = result == CopyResult::copied || result == CopyResult::mapped;
  if (copied) qp_.count(Counter::direct_single_copy_bytes, size);
  if (copied) trace::copied(qp_.number(), sends_.position(), size);
  offset_ += size;
  if (copied && offset_ < request.length) return size;

  offset_ = 0;
  method_ = Method::undecided;
  if (result == CopyResult::mapped) qp_.count(Counter::direct_mapped_requests);
  if (copied) {
    complete_oldest();
  } else {
    by_value_position_ = sends_.position();
  }
  return size;
}

void Requester::run_atomic_directly(core::SendWqe& wqe) {
  const Request& request = wqe.request();
  const bool only_writes = request.operation == Operation::atomic_write;
  method_ = Method::undecided;
  uint64_t value = request.operand;
  if (only_writes && !sends_.fetch(wqe, 0, writable_bytes_of(value))) return;

  std::optional<uint64_t> original;
  {
    const ChannelEnd::CopyGuard guard(outbound_->end(), {qp_.peer(), request.rkey});
    Remote remote;
    std::byte* word =
        locate(request, sizeof value, remote) ? outbound_->end().mapping_of(remote) : nullptr;
    if (word != nullptr && (request.address | address_of(word)) % sizeof value == 0) {
      original = core::dma::apply_atomic(word, request.operation, value, request.compare);
    }
  }
  if (!original) {
    by_value_position_ = sends_.position();
    return;
  }
  trace::copied(qp_.number(), sends_.position(), sizeof value);
  // The atomic has been applied, so a failure from here on must not send it again.
  if (!only_writes && !sends_.store_response(0, bytes_of(*original))) return;
  qp_.count(Counter::direct_mapped_requests);
  complete_oldest();
}

// Returns false if the ring has no room.
bool Requester::send_piece(core::SendWqe& wqe) {
  const Request& request = wqe.request();
  const bool by_reference = method_ == Method::by_reference;
  const uint32_t rest = core::data_bytes_of(request) - offset_;
  const uint32_t size = std::min(rest, by_reference ? max_copy_bytes : max_payload_bytes);

  uint32_t payload_bytes = size;
  if (by_reference) payload_bytes = sizeof(Extent) + wqe.sge_count * uint32_t{sizeof(ibv_sge)};
  if (request.operation == Operation::read) payload_bytes = sizeof(Extent);
  if (is_atomic(request.operation)) payload_bytes = sizeof(Operands);
  const OutboundChannel::Room room = outbound_->reserve(payload_bytes);
  if (!room) return false;

  const bool ends_request = size == rest;
  if (fill_payload(wqe, size, room.bytes())) {
    RequestHeader header =
        header_of(request, qp_.peer(), qp_.number(), flags_of(request, wqe.signalled));
    header.position = position_of(offset_ == 0, ends_request);
    if (by_reference) header.flags |= RequestHeader::by_reference;
    if (std::exchange(restarts_, false)) header.flags |= RequestHeader::restarts;
    trace::piece_sent(qp_.number(), sends_.position(), outbound_->position(), size, by_reference);
    outbound_->publish(room, header, {this, offset_, ends_request});
    pacer_.spend(qp_.rate_limit(), payload_bytes);
    offset_ += size;
    if (!ends_request) return true;
    sends_.advance();
  } else {
    // An unreliable QP may return from SQE to RTS, and its peer must then forget the unfinished
    // message.
    restarts_ = true;
  }
  offset_ = 0;
  method_ = Method::undecided;
  return true;
}

bool Requester::fill_payload(core::SendWqe& wqe, uint32_t size, Bytes payload) {
  const Request& request = wqe.request();
  if (is_atomic(request.operation)) {
    copy_bytes(payload.data(), bytes_of(Operands{request.operand, request.compare}));
  } else if (request.operation == Operation::read) {
    copy_bytes(payload.data(), bytes_of(Extent{offset_, size}));
  } else if (method_ == Method::by_reference) {
    copy_bytes(payload.data(), bytes_of(Extent{offset_, size}));
    copy_bytes(&payload[sizeof(Extent)], std::as_bytes(wqe.sges()));
  } else {
    return sends_.fetch(wqe, offset_, payload);
  }
  return true;
}

void Requester::complete_oldest(uint32_t count) {
  retries_.reset();
  sends_.complete_oldest(core::Route::direct, count);
  if (sends_.has_unsent() && !awaits_room_) task_.schedule();
}

void Requester::on_response(const ResponseHeader& response, ConstBytes payload,
                            const Pending& pending) {
  // An unreliable QP may have flushed the WQE already.
  if (sends_.oldest() == nullptr) return;
  const core::SendWqe& wqe = *sends_.oldest();
  switch (response.kind) {
    case Kind::result: {
      const Request& request = wqe.request();
      if (!awaits_response(request.operation) || wqe.inlined ||
          payload.size() != std::min(request.length - pending.offset, max_payload_bytes)) {
        break;
      }
      trace::piece_answered(qp_.number(), 0, payload.size());
      if (sends_.store_response(pending.offset, payload) && pending.ends_request) complete_oldest();
      return;
    }
    case Kind::refusal:
      if (!core::is_a_refusal(response.failure) || !is_reliable(qp_.service())) break;
      trace::piece_answered(qp_.number(), raw(response.failure), 0);
      if (response.failure != Failure::no_receive) return fail(response.failure);
      go_back();
      retries_.on_rnr_nak(response.rnr_timer, core::Route::direct);
      return;
    case Kind::no_such_qp: return on_no_response();
    case Kind::fetch_failed:
    case Kind::fetch_forbidden: by_value_position_ = sends_.oldest_position(); return go_back();
  }
  fail(Failure::bad_response);
}

// Waits for one RTO, as on the wire, because the peer's QP may still become ready.
void Requester::on_no_response() {
  if (sends_.oldest() == nullptr) return;
  go_back();
  if (!is_reliable(qp_.service())) {
    qp_.nic().error_observer->on_undeliverable(qp_.peer(), qp_.path());
    return complete_oldest();
  }
  qp_.nic().error_observer->on_silence(qp_);
  const std::optional<Duration> timeout = core::rto_of(qp_);
  // Even a QP that would wait for ever gives up on a process that is known to be dead.
  spends_retry_ = timeout || outbound_->end().closed();
  trace::timer(qp_.number(), trace::Timer::silence, timeout.value_or(10ms));
  rto_timer_.start(timeout.value_or(10ms));
}

// An unreliable QP's transport is not stopped by a failure, so it forgets its WQEs here.
void Requester::fail(Failure failure) {
  go_back();
  task_.cancel();
  sends_.fail_oldest(failure);
}

void Requester::on_room() {
  awaits_room_ = false;
  task_.schedule();
}

void Requester::go_back() {
  cancel();
  sends_.rewind();
  offset_ = 0;
  method_ = Method::undecided;
  restarts_ = true;
  task_.schedule();
}

}  // namespace urnic::direct
