#include "adapter/transport/roce/engine/requester.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::roce {
namespace {

using core::Counter;
using core::Failure;
using protocol::Role;
using protocol::Syndrome;

uint32_t packets_fitting(size_t bytes, uint32_t mtu) {
  return std::max(static_cast<uint32_t>(bytes / (mtu + packet_overhead_bytes)), min_window_packets);
}

}  // namespace

Requester::Requester(core::QueuePair& qp, Transmitter& transmitter, Dcqcn& congestion,
                     std::function<bool()> peer_is_listening)
    : qp_(qp),
      sends_(qp.sends()),
      transmitter_(transmitter),
      congestion_(congestion),
      peer_is_listening_(std::move(peer_is_listening)),
      task_(qp.nic().scheduler, [this] { run(); }),
      retries_(qp, task_),
      timer_(qp.nic().scheduler, [this] { on_timer(); }),
      pacer_(qp.nic().scheduler, task_),
      unacknowledged_(protocol::Psn(qp.attributes().sq_psn).widened()),
      next_(unacknowledged_),
      unsent_(unacknowledged_),
      oldest_first_psn_(unacknowledged_),
      next_first_psn_(unacknowledged_),
      last_ack_req_psn_(unacknowledged_),
      read_chunk_packets_(packets_fitting(transmitter.port().window_bytes() / 4, qp.mtu())),
      window_(packets_fitting(transmitter.port().window_bytes(), qp.mtu())) {}

void Requester::stop() {
  task_.cancel();
  timer_.stop();
  retries_.reset();
  pacer_.stop();
  unacknowledged_ = next_ = unsent_;
  if (std::exchange(counted_as_sender_, false)) transmitter_.count_sender(-1);
}

uint32_t Requester::window_packets() const {
  return std::min(window_.packets(), packets_fitting(transmitter_.window_share_bytes(), qp_.mtu()));
}

uint32_t Requester::psns_in(const core::SendWqe& wqe) const {
  return packets_in(core::data_bytes_of(wqe.request()), qp_.mtu());
}

protocol::Packet Requester::next_packet() const {
  return {.destination = qp_.peer(), .psn = protocol::Psn(next_), .ack_req = true};
}

void Requester::run() {
  if (retries_.in_rnr_wait()) return;
  const uint32_t window = window_packets();
  const uint64_t budget_end = next_ + budget_bytes / qp_.mtu();
  const core::Rate rate = slower(congestion_.rate(), qp_.rate_limit());
  while (core::SendWqe* wqe = sends_.next()) {
    assert(next_first_psn_ <= next_ && unacknowledged_ <= next_ && next_ <= unsent_);
    if (next_ >= budget_end) {
      task_.schedule();
      break;
    }
    if (!pacer_.admits(rate)) break;
    const uint32_t psns = awaits_response(wqe->request().operation)
                              ? send_read_or_atomic(*wqe, window)
                              : send_next_packet(*wqe, window, rate);
    if (psns == 0 && !core::failed(wqe->failure)) break;
    if (next_ < unsent_) qp_.count(Counter::wire_packets_resent);
    if (tail_loss_probe_.wants_rtt_sample(next_))
      tail_loss_probe_.start_rtt_sample(next_, qp_.nic().scheduler.now());
    next_ += psns;
    unsent_ = std::max(unsent_, next_);
    if (next_ != next_first_psn_ + psns_in(*wqe)) continue;
    next_first_psn_ = next_;
    sends_.advance();
  }
  if (unacknowledged_ == unsent_ || timer_.running()) return;
  if (!std::exchange(counted_as_sender_, true)) transmitter_.count_sender(1);
  restart_timer();
}

// This function and the next return how many PSNs they used.
uint32_t Requester::send_next_packet(core::SendWqe& wqe, uint32_t window, const core::Rate& rate) {
  const uint64_t in_flight = next_ - unacknowledged_;
  if (in_flight >= window) return 0;
  protocol::Packet packet = next_packet();
  const auto index = static_cast<uint32_t>(next_ - next_first_psn_);
  // Under a rate limit, any packet may be the last for longer than the timeout.
  packet.ack_req = index + 1 == psns_in(wqe) || in_flight + 1 == window ||
                   next_ >= last_ack_req_psn_ + window / 4 || rate.limits();
  if (packet.ack_req) last_ack_req_psn_ = next_;
  if (!transmitter_.add_request(qp_, wqe, index, qp_.path(), packet)) return 0;
  pacer_.spend(rate, transmitter_.latest_packet_bytes());
  return 1;
}

// A responder sends a whole READ at once, so a long one is asked for in chunks that fit the window.
// Their bounds are fixed, because a repeated READ must lie within the first one.
uint32_t Requester::send_read_or_atomic(core::SendWqe& wqe, uint32_t window) {
  const auto index = static_cast<uint32_t>(next_ - next_first_psn_);
  const uint32_t psns =
      std::min(read_chunk_packets_ - index % read_chunk_packets_, psns_in(wqe) - index);
  const uint64_t in_flight = next_ - unacknowledged_;
  if (!qp_.may_send_read_or_atomic(outstanding_reads_.size()) ||
      (in_flight != 0 && in_flight + psns > window))
    return 0;

  protocol::Packet packet = next_packet();
  if (wqe.request().operation == Operation::read) {
    const uint32_t offset = index * qp_.mtu();
    packet.request = wqe.request();
    packet.request.address += offset;
    packet.request.length = std::min(packet.request.length - offset, psns * qp_.mtu());
    packet.opcode = &protocol::request_opcode(qp_.service(), packet.request, Position::only);
    transmitter_.add(qp_.path(), packet);
  } else if (!transmitter_.add_request(qp_, wqe, 0, qp_.path(), packet)) {
    return 0;
  }
  outstanding_reads_.push_back(next_ + psns);
  return psns;
}

void Requester::receive(const protocol::Packet& packet) {
  const uint64_t psn = packet.psn.near(unacknowledged_);
  if (psn < unacknowledged_ || psn >= unsent_) return trace::discarded(trace::Discard::stale);

  const bool is_acknowledge = packet.opcode->role == Role::acknowledge;
  const bool is_ack = is_acknowledge && packet.syndrome.kind() == Syndrome::Kind::ack;
  if (!acknowledge_before(is_ack ? psn + 1 : psn)) {
    // The responder is past a request whose response never came.
    trace::discarded(trace::Discard::out_of_sequence);
    if (!recovering_) recover_from_loss();
  } else if (!is_acknowledge) {
    accept_response(psn, packet);
  } else if (!is_ack) {
    accept_nak(packet.syndrome);
  }
}

// Returns false if it had to stop at a request that only its own response can end.
bool Requester::acknowledge_before(uint64_t psn) {
  while (unacknowledged_ < psn) {
    if (awaits_response(sends_.oldest()->request().operation)) return false;
    note_progress(std::min(psn, end_of_oldest()));
  }
  return true;
}

// All before `acknowledged`, which lies within the oldest request or at its end, has arrived.
void Requester::note_progress(uint64_t acknowledged) {
  assert(unacknowledged_ < acknowledged && acknowledged <= unsent_);
  window_.on_acknowledged(static_cast<uint32_t>(acknowledged - unacknowledged_));
  if (tail_loss_probe_.samples_rtt_before(acknowledged))
    tail_loss_probe_.finish_rtt_sample(qp_.nic().scheduler.now());
  unacknowledged_ = acknowledged;
  next_ = std::max(next_, acknowledged);
  while (!outstanding_reads_.empty() && outstanding_reads_.front() <= acknowledged)
    outstanding_reads_.pop_front();

  if (acknowledged == end_of_oldest()) {
    oldest_first_psn_ = acknowledged;
    next_first_psn_ = std::max(next_first_psn_, acknowledged);
    sends_.complete_oldest(core::Route::wire);
  }
  recovering_ = false;
  retries_.reset();
  // The next run restarts the timer, once for a whole batch of responses.
  timer_.stop();
  if (unacknowledged_ != unsent_ || sends_.has_unsent()) task_.schedule();
  if (unacknowledged_ == unsent_ && std::exchange(counted_as_sender_, false)) {
    transmitter_.count_sender(-1);
  }
}

void Requester::accept_response(uint64_t psn, const protocol::Packet& packet) {
  const Request& request = sends_.oldest()->request();
  const auto offset = static_cast<uint32_t>(psn - oldest_first_psn_) * qp_.mtu();
  const uint32_t expected_bytes =
      request.operation == Operation::read ? std::min(request.length - offset, qp_.mtu()) : 0;
  const Role expected_role =
      is_atomic(request.operation) ? Role::atomic_acknowledge : Role::read_response;
  if (!awaits_response(request.operation) || packet.opcode->role != expected_role ||
      packet.payload.size() != expected_bytes) {
    return sends_.fail_oldest(Failure::bad_response);
  }
  const ConstBytes result =
      is_atomic(request.operation) ? bytes_of(packet.original) : packet.payload;
  if (sends_.store_response(offset, result)) note_progress(psn + 1);
}

void Requester::accept_nak(Syndrome syndrome) {
  if (syndrome.kind() == Syndrome::Kind::rnr_nak) {
    if (retries_.in_rnr_wait() || !retries_.on_rnr_nak(syndrome.detail(), core::Route::wire))
      return;
    tail_loss_probe_.cancel_rtt_sample();
    go_back();
    timer_.stop();
  } else if (syndrome.kind() != Syndrome::Kind::nak) {
    qp_.count(Counter::drops_malformed);
  } else if (syndrome.detail() == Syndrome::sequence_error) {
    qp_.count(Counter::wire_naks_received);
    tail_loss_probe_.on_nak();
    recover_from_loss();
  } else {
    qp_.count(Counter::wire_naks_received);
    sends_.fail_oldest(core::failure_of(core::Nak{syndrome.detail()}));
  }
}

void Requester::go_back() {
  sends_.rewind();
  next_ = last_ack_req_psn_ = unacknowledged_;
  next_first_psn_ = oldest_first_psn_;
  outstanding_reads_.clear();
  recovering_ = true;
  task_.schedule();
}

void Requester::recover_from_loss() {
  if (retries_.in_rnr_wait()) return;
  window_.on_loss(window_packets());
  tail_loss_probe_.on_loss();
  go_back();
  if (timer_.running()) arm_timer(qp_.nic().scheduler.now());
}

void Requester::restart_timer() {
  const std::optional<Duration> timeout = core::rto_of(qp_);
  if (!timeout) return;
  const Time now = qp_.nic().scheduler.now();
  rto_deadline_ = now + *timeout;
  arm_timer(now);
}

void Requester::arm_timer(Time now) {
  timer_.start_at(tail_loss_probe_.in_use()
                      ? std::min(rto_deadline_, now + tail_loss_probe_.delay())
                      : rto_deadline_);
}

// The timer stands for both the RTO and the tail loss probe. A probe spends no retry.
void Requester::on_timer() {
  assert(!retries_.in_rnr_wait());
  // The rate limiter has not let the previous retransmission out yet.
  if (next_ == unacknowledged_ && pacer_.holds_back()) return restart_timer();

  if (qp_.nic().scheduler.now() >= rto_deadline_) {
    qp_.count(Counter::wire_timeouts);
    trace::timer(qp_.number(), trace::Timer::timeout);
    if (!peer_is_listening_() && !retries_.on_timeout()) return;
    restart_timer();
  } else {
    trace::timer(qp_.number(), trace::Timer::probe);
    timer_.start_at(rto_deadline_);
  }
  tail_loss_probe_.on_probe(unsent_);
  recover_from_loss();
}

}  // namespace urnic::roce
