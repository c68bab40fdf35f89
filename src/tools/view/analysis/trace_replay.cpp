#include "tools/view/analysis/trace_replay.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using core::Failure;
using trace::Kind;

// A newer urnic may know failures that this one does not.
Failure failure_in(const Record& record) {
  return record.detail < core::failure_table().size() ? Failure{record.detail}
                                                      : Failure::bad_response;
}

std::optional<Work> work_in(const Record& record) {
  if (record.detail == trace::work_bind) return Work::bind;
  if (record.detail == trace::work_invalidate) return Work::invalidate;
  return record.detail < operation_count ? std::optional(Work{record.detail}) : std::nullopt;
}

}  // namespace

TraceReplay::TraceReplay(Recording& recording, const std::vector<TracedProcess>& processes)
    : recording_(recording), handshakes_(recording), streams_(recording) {
  for (const TracedProcess& traced : processes) {
    recording.parties.push_back({traced.name, traced.host, traced.process.pid, true});
    if (!traced.device.empty()) {
      const bool has_hosts = std::ranges::any_of(
          processes, [&](const TracedProcess& other) { return other.host != traced.host; });
      recording.parties.back().device = (has_hosts ? traced.host + '/' : "") + traced.device;
    }
    processes_.push_back({traced.process, traced.transport});
  }
}

void TraceReplay::take(uint32_t party, const Record& record) {
  switch (record.kind) {
    case Kind::full: recording_.parties[party].trace_full_at = record.time_ns; return;
    case Kind::qp_state: return change_state(party, record);
    case Kind::packet_sent:
    case Kind::packet_received: return take_packet(party, record);
    case Kind::cm_sent:
    case Kind::cm_received: return take_handshake(party, record);
    case Kind::fpdu_sent:
    case Kind::fpdu_received: return take_fpdu(party, record);
    case Kind::stream_sent:
    case Kind::stream_received:
      return streams_.take_control(party, processes_[party].identity.fabric, record);
    case Kind::discarded:
    case Kind::accessed:
    case Kind::refused: return take_responder_result(party, record);
    case Kind::fault: return take_fault(party, record);
    case Kind::explanation: return take_explanation(party, record);
    default: break;
  }
  Qp* qp = own_qp(party, record.qp);
  if (qp == nullptr) return;
  switch (record.kind) {
    case Kind::posted: return post(*qp, record);
    case Kind::completed: return complete(*qp, record);
    case Kind::receive_posted:
      return qp->receives.push_back({record.body<trace::WorkBody>().wr_id, record.time_ns});
    case Kind::receive_completed: return complete_receive(*qp, record);
    case Kind::polled: return poll(*qp, record);
    case Kind::piece_taken: return take_piece(*qp, record);
    default: return take_progress(*qp, record);
  }
}

void TraceReplay::finish() {
  for (RequestFlow& flow : flows_) assign_steps_to_ops(recording_, flow);
  streams_.finish();
  for (const Party& party : recording_.parties) {
    if (!party.trace_full_at) continue;
    recording_.notes.push_back(base::format(
        "the trace was at its size limit before {} ended; from there on it holds only failures, "
        "explanations and state changes (--trace-limit raises the limit)",
        party_name(party)));
  }
}

TraceReplay::Qp* TraceReplay::own_qp(uint32_t party, Qpn number) const {
  const auto found = processes_[party].qps.find(number);
  return found == processes_[party].qps.end() ? nullptr : found->second;
}

TraceReplay::Qp* TraceReplay::qp_at(uint32_t seen_from, const Address& address, Qpn number) const {
  const trace::ProcessBody& observer = processes_[seen_from].identity;
  if (address.is_loopback() || address == observer.addresses[raw(address.family())]) {
    const auto found = in_fabric_.find({observer.fabric, number});
    return found == in_fabric_.end() ? nullptr : found->second;
  }
  const auto found = at_address_.find({address, number});
  return found == at_address_.end() ? nullptr : found->second;
}

TraceReplay::Qp* TraceReplay::peer_of(const Qp& qp) const {
  return qp_at(qp.end.party, qp.link.peer_address, qp.link.peer);
}

Endpoint TraceReplay::end_at(uint32_t seen_from, const Address& address, Qpn number) {
  const Qp* qp = qp_at(seen_from, address, number);
  return qp != nullptr ? qp->end : Endpoint{recording_.untraced_party(address), number};
}

// A UD request's destination is known only from its packet.
uint32_t TraceReplay::connection_of(Qp& qp) {
  if (!qp.connection) {
    const Endpoint peer = qp.link.service == Service::ud
                              ? Endpoint{qp.end.party}
                              : end_at(qp.end.party, qp.link.peer_address, qp.link.peer);
    qp.connection =
        recording_.add({qp.end, peer, qp.link.service, processes_[qp.end.party].transport});
    if (StreamLog* log = streams_.log_of(qp.end.party, *qp.end.qp)) log->connection = qp.connection;
  }
  return *qp.connection;
}

Op* TraceReplay::request_at(const Qp& qp, uint32_t position) {
  return position - qp.head < qp.pending.size() ? qp.pending[position - qp.head] : nullptr;
}

void TraceReplay::add_step(const StepTarget& target, Step step) {
  if (target.op != nullptr) {
    target.op->steps.push_back(step);
  } else if (target.flow != nullptr) {
    step.psn = target.arrival->psn;
    target.flow->steps.push_back(step);
  }
}

void TraceReplay::change_state(uint32_t party, const Record& record) {
  Process& process = processes_[party];
  auto link = record.body<trace::QpBody>();
  link.service = std::min(link.service, Service::xrc);
  Qp*& qp = process.qps[record.qp];
  if (qp == nullptr || qp->state == trace::qp_destroyed) {
    qp = &qps_.emplace_back(Qp{{party, record.qp}, link});
    in_fabric_[{process.identity.fabric, record.qp}] = qp;
    for (const Address& address : process.identity.addresses)
      at_address_[{address, record.qp}] = qp;
  }
  const uint8_t before = std::exchange(qp->state, record.detail);
  if (before == qp->state) return;
  std::string text = base::format("{} to {}", state_name(before), state_name(qp->state));

  if (qp->state == IBV_QPS_RTR) {
    *qp = {.end = qp->end, .link = link, .state = qp->state, .receives = std::move(qp->receives)};
    if (link.service != Service::ud) {
      process.by_peer[{link.peer_address, link.peer}] = qp;
      text += link.peer == Qpn{} ? ", connected to "
                                 : base::format(", connected to QP {:#x} at ", raw(link.peer));
      text += link.peer_address.text();
    }
  } else if (qp->state == IBV_QPS_RESET) {
    qp->receives.clear();
  } else if (qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE) {
    const bool as_requester = qp->latest_failure.op != nullptr &&
                              qp->latest_failure.op->status == Status::failed &&
                              qp->latest_failure.op->connection == qp->connection;
    add_step(std::exchange(qp->latest_failure, {}),
             {.time = record.time_ns,
              .kind = Step::Kind::state,
              .side = as_requester ? Side::requester : Side::responder,
              .code = qp->state});
  }
  recording_.events.push_back({record.time_ns, Event::Kind::state, qp->end, std::move(text)});
}

void TraceReplay::post(Qp& qp, const Record& record) {
  const auto body = record.body<trace::PostedBody>();
  const std::optional<Work> work = work_in(record);
  if (!work) return;
  if (body.position != qp.head + qp.pending.size()) {
    qp.pending.clear();
    qp.head = body.position;
  }
  const bool takes_tag =
      *work == Work::send || (*work == Work::write && body.tag_kind == Tag::immediate);
  qp.pending.push_back(&recording_.ops.emplace_back(
      Op{.work = *work,
         .tag = takes_tag ? std::min(body.tag_kind, Tag::invalidate) : Tag::none,
         .flags = body.flags,
         .connection = connection_of(qp),
         .length = body.length,
         .rkey = body.rkey,
         .address = body.address,
         .wr_id = body.wr_id,
         .posted = record.time_ns}));
}

void TraceReplay::take_progress(Qp& qp, const Record& record) {
  const auto body = record.body<trace::PieceBody>();
  const bool is_of_oldest = record.kind == Kind::timer || record.kind == Kind::piece_answered;
  Op* op = request_at(qp, is_of_oldest ? qp.head : body.position);
  if (op == nullptr) return;
  Step step{.time = record.time_ns, .bytes = body.bytes};
  switch (record.kind) {
    case Kind::fetched:
      op->fetched = record.time_ns;
      if (StreamLog* log = streams_.log_of(qp.end.party, record.qp)) log->fetched.push_back(op);
      return qp.unsent.push_back(op);
    case Kind::piece_sent:
      step.kind = Step::Kind::piece;
      if (record.detail != 0) step.flags |= Step::by_reference;
      qp.pieces.push_back({body.ring_position, {op, op->steps.size()}});
      break;
    case Kind::piece_answered:
      step.kind = Step::Kind::answer;
      step.side = Side::responder;
      step.failure = failure_in(record);
      break;
    case Kind::copied: step.kind = Step::Kind::copy; break;
    case Kind::timer:
      step = {.time = record.time_ns,
              .value = record.body<trace::TimerBody>().duration_ns,
              .kind = Step::Kind::timer,
              .code = record.detail};
      break;
    default: return;
  }
  op->steps.push_back(step);
}

void TraceReplay::complete(Qp& qp, const Record& record) {
  const Failure failure = failure_in(record);
  Op* op = request_at(qp, record.body<trace::ProgressBody>().position);
  if (op == nullptr) {
    if (!core::failed(failure)) return;
    recording_.events.push_back(
        {record.time_ns, Event::Kind::failure, qp.end, failure_text(failure)});
    return;
  }
  qp.pending.pop_front();
  ++qp.head;
  if (!qp.unsent.empty() && qp.unsent.front() == op) qp.unsent.pop_front();
  while (!qp.pieces.empty() && qp.pieces.front().target.op == op) qp.pieces.pop_front();

  op->completed = record.time_ns;
  op->failure = failure;
  op->status = failure == Failure::flushed ? Status::flushed
                                           : (core::failed(failure) ? Status::failed : Status::ok);
  if (op->status == Status::failed) qp.latest_failure = {op};
  if (core::failed(failure) || (op->flags & trace::PostedBody::signalled) != 0) {
    qp.unpolled[0].push_back({op->wr_id, {op}});
  }
}

void TraceReplay::complete_receive(Qp& qp, const Record& record) {
  const uint64_t wr_id = record.body<trace::WorkBody>().wr_id;
  const Failure failure = failure_in(record);
  const StepTarget target =
      failure == Failure::flushed ? StepTarget{} : processes_[qp.end.party].latest;
  if (!qp.receives.empty() && qp.receives.front().wr_id == wr_id) {
    add_step(target, {.time = qp.receives.front().time,
                      .kind = Step::Kind::receive_posted,
                      .side = Side::responder});
    qp.receives.pop_front();
  }
  add_step(target, {.time = record.time_ns,
                    .value = static_cast<int64_t>(wr_id),
                    .kind = Step::Kind::receive_completed,
                    .side = Side::responder,
                    .failure = failure});
  qp.unpolled[1].push_back({wr_id, target});
}

void TraceReplay::poll(Qp& qp, const Record& record) {
  const bool is_receive = record.detail != 0;
  std::deque<UnpolledCqe>& unpolled = qp.unpolled[is_receive ? 1 : 0];
  const uint64_t wr_id = record.body<trace::WorkBody>().wr_id;
  // An XRC QP's receives go to several CQs, which are polled in any order.
  const auto found = std::ranges::find(unpolled, wr_id, &UnpolledCqe::wr_id);
  if (found == unpolled.end()) return;
  if (is_receive) {
    add_step(found->target, {.time = record.time_ns,
                             .value = static_cast<int64_t>(wr_id),
                             .kind = Step::Kind::receive_polled,
                             .side = Side::responder});
  } else {
    found->target.op->polled = record.time_ns;
  }
  unpolled.erase(found);
}

void TraceReplay::take_piece(Qp& qp, const Record& record) {
  StepTarget& latest = processes_[qp.end.party].latest = {};
  Qp* requester = peer_of(qp);
  if (requester == nullptr) return;
  const uint32_t position = record.body<trace::ProgressBody>().position;
  // The responder skips the pieces behind one that it has refused.
  std::deque<Piece>& pieces = requester->pieces;
  while (!pieces.empty() && static_cast<int32_t>(position - pieces.front().ring_position) > 0)
    pieces.pop_front();
  if (pieces.empty() || pieces.front().ring_position != position) return;
  latest = pieces.front().target;
  latest.op->steps[latest.piece].arrived = record.time_ns;
  pieces.pop_front();
}

void TraceReplay::take_responder_result(uint32_t party, const Record& record) {
  const StepTarget& target = processes_[party].latest;
  Step* step = target.op != nullptr ? &target.op->steps[target.piece] : target.arrival;
  if (step == nullptr) return;
  if (record.kind == Kind::discarded) {
    step->discard = std::min(trace::Discard{record.detail}, trace::Discard::stale);
  } else if (step->side == Side::responder) {
    // The record is about a READ's deferred response, not about this packet.
  } else if (record.kind == Kind::accessed) {
    step->flags |= Step::checked;
  } else {
    step->failure = failure_in(record);
    Qp* qp = own_qp(party, record.qp);
    if (qp != nullptr && step->failure != Failure::no_receive) qp->latest_failure = target;
  }
}

void TraceReplay::take_explanation(uint32_t party, const Record& record) {
  const Endpoint where{party, qp_if_named(record.qp)};
  recording_.events.push_back(
      {record.time_ns, Event::Kind::explanation, where, std::string(record.text_after(0))});
}

}  // namespace urnic::view
