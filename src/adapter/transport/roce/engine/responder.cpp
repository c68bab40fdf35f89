#include "adapter/transport/roce/engine/responder.hpp"

#include "adapter/core/short_path.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::roce {
namespace {

using core::Counter;
using core::failed;
using core::Failure;
using protocol::Role;
using protocol::Syndrome;

}  // namespace

bool has_legal_length(const protocol::Packet& packet, uint32_t mtu) {
  return closes_message(packet.opcode->position) ? packet.payload.size() <= mtu
                                                 : packet.payload.size() == mtu;
}

Responder::Responder(core::QueuePair& qp, Transmitter& transmitter, Dcqcn& congestion)
    : qp_(qp),
      transmitter_(transmitter),
      counters_(*qp.send_shard().counters),
      congestion_(congestion),
      task_(transmitter.scheduler(), [this] { run(); }),
      pacer_(transmitter.scheduler(), task_),
      expected_psn_(protocol::Psn(qp.attributes().rq_psn).widened()) {}

void Responder::stop() {
  task_.cancel();
  pacer_.stop();
  if (ack_reqs_ != 0 && reads_.empty()) {
    transmitter_.add(qp_.path(), response(Role::acknowledge, expected_psn_ - 1));
  }
  ack_reqs_ = 0;
  reads_.clear();
  transmitter_.release_held_ack();
}

void Responder::receive(const protocol::Packet& packet) {
  const uint64_t psn = packet.psn.near(expected_psn_);
  if (psn < expected_psn_) return on_duplicate(psn, packet);
  if (psn > expected_psn_) return on_psn_gap(psn);

  dropped_up_to_ = 0;
  qp_.note_arrival();
  // Earlier READs must not see what this request writes.
  if (packet.request.operation != Operation::read && !send_read_responses()) return;
  if (const Failure failure = accept(packet); failed(failure)) {
    refuse(psn, failure, packet.request, packet.opcode->position, packet.payload.size());
  }
}

// A failure changes nothing, so the general path meets it again.
bool Responder::receive_short(const protocol::Packet& packet) {
  return packet.psn == protocol::Psn(expected_psn_) && dropped_up_to_ == 0 &&
         !reads_hold_duplicates_ && packet.request.operation != Operation::flush &&
         qp_.responder().stays_in_shard(packet.request) &&
         (packet.request.operation == Operation::read || send_read_responses()) &&
         !failed(accept(packet));
}

Failure Responder::accept(const protocol::Packet& packet) {
  const Operation operation = packet.request.operation;
  if (!awaits_response(operation)) return accept_payload(packet);
  // Queued responses to duplicates do not count against the depth, so they are sent first.
  if (reads_.size() >= qp_.attributes().max_dest_rd_atomic &&
      std::exchange(reads_hold_duplicates_, false) && !send_read_responses())
    return Failure::none;
  Failure failure = qp_.responder().admit_read_or_atomic(reads_.size());
  if (failed(failure)) return failure;
  failure = operation == Operation::read ? accept_read(packet.request) : accept_atomic(packet);
  // The response acknowledges all before it.
  if (!failed(failure)) ack_reqs_ = 0;
  return failure;
}

Failure Responder::accept_payload(const protocol::Packet& packet) {
  if (!has_legal_length(packet, qp_.mtu())) return Failure::malformed_request;
  const Position position = packet.opcode->position;
  core::Responder& responder = qp_.responder();
  const bool is_usual =
      position == Position::only && qp_.serves_short() && packet.request.tag_kind <= Tag::immediate;
  if (!is_usual || !responder.deliver_short(packet.request, packet.payload)) {
    const Failure failure = responder.deliver(packet.request, position, packet.payload);
    if (failed(failure)) return failure;
  }

  ++expected_psn_;
  if (packet.ack_req) schedule_ack();
  reply_is_likely_ = closes_message(position) && end_message(packet.request) && ack_reqs_ == 1;
  return Failure::none;
}

// Returns whether the program is likely to reply. A plain WRITE raises no CQE, so a reply to one is
// likely only in a ping-pong.
bool Responder::end_message(const Request& request) {
  ++msn_;
  const uint64_t sent = qp_.sends().position();
  const bool is_answer = std::exchange(sent_at_last_message_, sent) != sent;
  const bool completes = core::consumes_receive(request);
  transmitter_.note_message(is_answer && !completes);
  return completes || is_answer;
}

Failure Responder::accept_read(const Request& request) {
  if (const Failure failure = qp_.responder().read(request, 0, {}); failed(failure)) return failure;
  reads_.push_back({request, expected_psn_, ++msn_});
  expected_psn_ += packets_in(request.length, qp_.mtu());
  task_.schedule();
  return Failure::none;
}

Failure Responder::accept_atomic(const protocol::Packet& packet) {
  uint64_t original = 0;
  const Failure failure = qp_.responder().execute(packet.request, packet.payload, original);
  if (failed(failure)) return failure;
  if (is_atomic(packet.request.operation)) {
    if (atomic_results_.full()) atomic_results_.pop_front();
    atomic_results_.push_back({expected_psn_, original});
  }
  ++msn_;
  send_word_response(expected_psn_++, packet.request.operation, original);
  return Failure::none;
}

void Responder::on_duplicate(uint64_t psn, const protocol::Packet& packet) {
  trace::discarded(trace::Discard::duplicate);
  counters_.add(Counter::wire_duplicate_requests);
  const Request& request = packet.request;
  if (!awaits_response(request.operation)) {
    reply_is_likely_ = false;
    return schedule_ack();
  }
  // The requester has gone back, and will ask again for all that follows.
  while (!reads_.empty() &&
         reads_.back().psn + packets_in(reads_.back().request.length, qp_.mtu()) > psn) {
    reads_.pop_back();
  }
  if (request.operation == Operation::read) {
    if (psn + packets_in(request.length, qp_.mtu()) > expected_psn_) return;
    if (reads_.full() && !send_read_responses()) return;
    if (const Failure failure = qp_.responder().read(request, 0, {}); failed(failure)) {
      // A stale duplicate may name a key that is gone by now. Only a requester that still waits
      // acts on the NAK, so this QP stays up.
      return send_nak(psn, {Syndrome::Kind::nak, raw(row_of(failure).nak)});
    }
    reads_.push_back({request, psn, msn_});
    reads_hold_duplicates_ = true;
    return task_.schedule();
  }
  if (!send_read_responses()) return;
  if (!is_atomic(request.operation)) return send_word_response(psn, request.operation, 0);
  for (size_t index = 0; index < atomic_results_.size(); ++index) {
    const AtomicResult& saved = atomic_results_[index];
    if (saved.psn == psn) send_word_response(psn, request.operation, saved.original);
  }
}

// One NAK for each gap, and another if the requester went back and lost the same packet again.
void Responder::on_psn_gap(uint64_t psn) {
  trace::discarded(trace::Discard::out_of_sequence);
  counters_.add(Counter::drops_out_of_sequence);
  const bool nak_was_sent = dropped_up_to_ != 0 && psn >= dropped_up_to_;
  dropped_up_to_ = psn;
  if (nak_was_sent || !send_read_responses()) return;
  counters_.add(Counter::wire_sequence_naks);
  send_nak(expected_psn_, {Syndrome::Kind::nak, Syndrome::sequence_error});
}

void Responder::refuse(uint64_t psn, Failure failure, const Request& request, Position position,
                       size_t size) {
  if (!send_read_responses()) return;
  qp_.responder().refuse(failure, request, position, size, [&] {
    if (failure != Failure::no_receive)
      return send_nak(psn, {Syndrome::Kind::nak, raw(row_of(failure).nak)});
    dropped_up_to_ = psn;
    send_nak(psn, {Syndrome::Kind::rnr_nak, qp_.attributes().min_rnr_timer});
  });
}

void Responder::schedule_ack() {
  ++ack_reqs_;
  task_.schedule();
}

void Responder::run() {
  for (size_t budget = budget_packets(qp_); !reads_.empty(); --budget) {
    if (budget == 0) return task_.schedule();
    const core::Rate rate = congestion_.rate();
    if (!pacer_.admits(rate) || !send_read_response()) return;
    pacer_.spend(rate, transmitter_.latest_packet_bytes());
  }
  if (std::exchange(ack_reqs_, 0) == 0) return;
  const protocol::Packet ack = response(Role::acknowledge, expected_psn_ - 1);
  if (reply_is_likely_) {
    transmitter_.add_lazily(qp_.path(), ack);
  } else {
    transmitter_.add(qp_.path(), ack);
  }
}

bool Responder::send_read_responses() {
  while (!reads_.empty())
    if (!send_read_response()) return false;
  return true;
}

bool Responder::send_read_response() {
  Read& read = reads_.front();
  const uint64_t psn = read.psn + read.packets_sent;
  const uint32_t offset = read.packets_sent * qp_.mtu();
  assert(psn < expected_psn_ && offset <= read.request.length);
  const uint32_t size = std::min(read.request.length - offset, qp_.mtu());
  const bool is_last = offset + size == read.request.length;
  protocol::Packet packet = response(Role::read_response, psn, position_of(offset == 0, is_last));
  packet.msn = read.msn;
  const Bytes payload = transmitter_.begin(qp_.path(), packet, size);
  const std::byte* place = size == qp_.mtu() ? qp_.responder().place_of(read.request) : nullptr;
  const Failure failure = place != nullptr && transmitter_.copy_and_fold(payload, place + offset)
                              ? Failure::none
                              : qp_.responder().read(read.request, offset, payload);
  if (failed(failure) && transmitter_.is_short()) {
    transmitter_.decline(task_);
    return false;
  }
  if (failed(failure)) {
    const Request request = read.request;
    reads_.clear();
    refuse(psn, failure, request);
    return false;
  }
  transmitter_.commit();
  ++read.packets_sent;
  if (is_last) reads_.pop_front();
  if (reads_.empty()) reads_hold_duplicates_ = false;
  return true;
}

void Responder::send_word_response(uint64_t psn, Operation operation, uint64_t original) {
  protocol::Packet packet =
      response(is_atomic(operation) ? Role::atomic_acknowledge : Role::read_response, psn);
  packet.original = original;
  transmitter_.add(qp_.path(), packet);
}

void Responder::send_nak(uint64_t psn, Syndrome syndrome) {
  ack_reqs_ = 0;
  protocol::Packet packet = response(Role::acknowledge, psn);
  packet.syndrome = syndrome;
  transmitter_.add(qp_.path(), packet);
}

protocol::Packet Responder::response(Role role, uint64_t psn, Position position) const {
  return {.opcode = &protocol::response_opcode(qp_.service(), role, position),
          .destination = qp_.peer(),
          .psn = protocol::Psn(psn),
          .msn = msn_};
}

}  // namespace urnic::roce
