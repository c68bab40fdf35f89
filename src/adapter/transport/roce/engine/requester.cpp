#include "adapter/transport/roce/engine/requester.hpp"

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
      retries_(qp),
      task_(qp.nic().scheduler, [this] { run(); }),
      timer_(qp.nic().scheduler, [this] { on_timer(); }),
      pacer_(qp.nic().scheduler, task_),
      unacknowledged_(protocol::Psn(qp.attributes().sq_psn).widened()),
      next_(unacknowledged_),
      unsent_(unacknowledged_),
      unassigned_(unacknowledged_),
      last_ack_req_psn_(unacknowledged_),
      read_chunk_packets_(packets_fitting(transmitter.port().window_bytes() / 4, qp.mtu())),
      window_(packets_fitting(transmitter.port().window_bytes(), qp.mtu())) {}

void Requester::stop() {
  task_.cancel();
  timer_.stop();
  pacer_.stop();
  unacknowledged_ = next_ = unsent_;
  if (std::exchange(counted_as_sender_, false)) transmitter_.count_sender(-1);
}

uint32_t Requester::window_packets() const {
  return std::min(window_.packets(), packets_fitting(transmitter_.window_share_bytes(), qp_.mtu()));
}

uint64_t Requester::end_of(const core::SendWqe& wqe) const {
  const Request& request = wqe.request();
  return wqe.ticket +
         (request.operation == Operation::flush ? 1 : packets_in(request.length, qp_.mtu()));
}

protocol::Packet Requester::next_packet() const {
  return {.destination = qp_.peer(), .psn = protocol::Psn(next_), .ack_req = true};
}

void Requester::run() {
  if (waiting_after_rnr_) return;
  const uint32_t window = window_packets();
  const uint64_t turn_end = next_ + budget_bytes / qp_.mtu();
  const core::Rate rate = slower(congestion_.rate(), qp_.rate_limit());
  while (core::SendWqe* wqe = sends_.next()) {
    if (wqe->ticket == 0) {
      wqe->ticket = unassigned_;
      unassigned_ = end_of(*wqe);
    }
    if (next_ >= turn_end) {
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
    if (next_ == end_of(*wqe)) sends_.advance();
  }
  if (unacknowledged_ == unsent_ || timer_.running()) return;
  if (!std::exchange(counted_as_sender_, true)) transmitter_.count_sender(1);
  restart_timer();
}

// Each of these two returns how many PSNs it used.
uint32_t Requester::send_next_packet(core::SendWqe& wqe, uint32_t window, const core::Rate& rate) {
  const uint64_t in_flight = next_ - unacknowledged_;
  if (in_flight >= window) return 0;
  protocol::Packet packet = next_packet();
  // Under a rate limit, any packet may be the last for longer than the timeout.
  packet.ack_req = next_ + 1 == end_of(wqe) || in_flight + 1 == window ||
                   next_ >= last_ack_req_psn_ + window / 4 || rate.limits();
  if (packet.ack_req) last_ack_req_psn_ = next_;
  const auto index = static_cast<uint32_t>(next_ - wqe.ticket);
  if (!transmitter_.add_request(qp_, wqe, index, qp_.path(), packet)) return 0;
  pacer_.spend(rate, transmitter_.latest_packet_bytes());
  return 1;
}

// A responder sends a whole READ at once, so a long one is asked for in chunks that fit the window.
// Their bounds are fixed, because a repeated READ must lie within the first one.
uint32_t Requester::send_read_or_atomic(core::SendWqe& wqe, uint32_t window) {
  const auto index = static_cast<uint32_t>(next_ - wqe.ticket);
  const auto psns = static_cast<uint32_t>(
      std::min<uint64_t>(read_chunk_packets_ - index % read_chunk_packets_, end_of(wqe) - next_));
  const uint64_t in_flight = next_ - unacknowledged_;
  if (outstanding_reads_.size() >= qp_.read_depth() ||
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
    const core::SendWqe& wqe = *sends_.oldest();
    if (awaits_response(wqe.request().operation)) return false;
    note_progress(std::min(psn, end_of(wqe)));
  }
  return true;
}

// All before `acknowledged`, which lies within the oldest request or at its end, has arrived.
void Requester::note_progress(uint64_t acknowledged) {
  window_.on_acknowledged(static_cast<uint32_t>(acknowledged - unacknowledged_));
  if (tail_loss_probe_.samples_rtt_before(acknowledged))
    tail_loss_probe_.finish_rtt_sample(qp_.nic().scheduler.now());
  unacknowledged_ = acknowledged;
  next_ = std::max(next_, acknowledged);
  while (!outstanding_reads_.empty() && outstanding_reads_.front() <= acknowledged)
    outstanding_reads_.pop_front();

  const core::SendWqe& wqe = *sends_.oldest();
  if (acknowledged == end_of(wqe)) {
    qp_.count(Counter::wire_requests);
    if (wqe.request().operation != Operation::flush) {
      qp_.count(Counter::wire_bytes, wqe.request().length);
    }
    sends_.complete_oldest();
  }
  recovering_ = false;
  waiting_after_rnr_ = false;
  retries_.refill();
  // The next turn restarts the timer, once for a whole batch of responses.
  timer_.stop();
  if (unacknowledged_ != unsent_ || sends_.has_unsent()) task_.schedule();
  if (unacknowledged_ == unsent_ && std::exchange(counted_as_sender_, false)) {
    transmitter_.count_sender(-1);
  }
}

void Requester::accept_response(uint64_t psn, const protocol::Packet& packet) {
  core::SendWqe& wqe = *sends_.oldest();
  const Request& request = wqe.request();
  const auto offset = static_cast<uint32_t>(psn - wqe.ticket) * qp_.mtu();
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
  if (!sends_.store(wqe, offset, result)) return sends_.fail_oldest(wqe.failure);
  note_progress(psn + 1);
}

void Requester::accept_nak(Syndrome syndrome) {
  if (syndrome.kind() == Syndrome::Kind::rnr_nak) {
    if (waiting_after_rnr_) return;
    qp_.count(Counter::wire_rnr_waits);
    if (!retries_.spend_on_rnr()) return sends_.fail_oldest(Failure::rnr_retries_exceeded);
    tail_loss_probe_.cancel_rtt_sample();
    go_back();
    waiting_after_rnr_ = true;
    trace::timer(qp_.number(), trace::Timer::rnr_wait, core::rnr_delay(syndrome.detail()));
    timer_.start(core::rnr_delay(syndrome.detail()));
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
  outstanding_reads_.clear();
  recovering_ = true;
  task_.schedule();
}

void Requester::recover_from_loss() {
  if (waiting_after_rnr_) return;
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

// Probes cost no retries.
void Requester::on_timer() {
  if (std::exchange(waiting_after_rnr_, false)) return task_.schedule();
  // The last try has not even left.
  if (next_ == unacknowledged_ && pacer_.holds_back()) return restart_timer();

  if (qp_.nic().scheduler.now() >= rto_deadline_) {
    qp_.count(Counter::wire_timeouts);
    trace::timer(qp_.number(), trace::Timer::timeout);
    if (!peer_is_listening_() && !retries_.spend_on_timeout()) {
      return sends_.fail_oldest(Failure::retries_exceeded);
    }
    restart_timer();
  } else {
    trace::timer(qp_.number(), trace::Timer::probe);
    timer_.start_at(rto_deadline_);
  }
  tail_loss_probe_.on_probe(unsent_);
  recover_from_loss();
}

}  // namespace urnic::roce
