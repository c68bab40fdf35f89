#include <algorithm>
#include <cassert>

#include "base/text.hpp"
#include "tools/view/analysis/trace_replay.hpp"
#include "tools/view/model/cm_fields.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

using trace::Kind;

// A fault hits a packet of the current batch or a briefly delayed one, so a short search is enough.
constexpr ptrdiff_t steps_searched_for_fault = 4096;

// A CNP has no PSN, so the sender's choice is queued to put both ends in the same operation.
void follow_cnp(RequestFlow& flow, Step& cnp, bool is_sent) {
  constexpr size_t max_in_flight = 64;
  std::vector<uint64_t>& psns = flow.cnps_in_flight;
  if (is_sent) {
    if (psns.size() < max_in_flight) psns.push_back(cnp.psn);
  } else if (!psns.empty()) {
    cnp.psn = psns.front();
    psns.erase(psns.begin());
  }
}

// The trace holds only the BTH of a packet that has a bad ICRC or was hit by a fault.
std::optional<Decoded> decode_record(const Record& record, ConstBytes headers) {
  if (headers.empty()) return std::nullopt;
  const size_t least = protocol::packet_bytes(protocol::opcode_of(raw(headers[0])), 0);
  return decode(headers, std::max<size_t>(record.body<trace::PacketBody>().bytes, least));
}

}  // namespace

RequestFlow& TraceReplay::flow_from(Qp& requester, const Address& address, Qpn responder) {
  RequestFlow*& flow = requester.outgoing[{address, responder}];
  if (flow == nullptr) {
    const uint32_t connection =
        requester.link.service == Service::ud
            ? recording_.add(
                  {requester.end, end_at(requester.end.party, address, responder), Service::ud})
            : connection_of(requester);
    flow = &flows_.emplace_back(RequestFlow{connection, requester.link.mtu});
    requesters_[flow] = &requester;
  }
  return *flow;
}

RequestFlow& TraceReplay::flow_to(Qp& responder, const Address& address, Qpn requester) {
  if (Qp* traced = qp_at(responder.end.party, address, requester)) {
    const Address& own = processes_[responder.end.party].identity.addresses[raw(address.family())];
    return responder.link.service == Service::ud
               ? flow_from(*traced, own, *responder.end.qp)
               : flow_from(*traced, traced->link.peer_address, traced->link.peer);
  }
  RequestFlow*& flow = responder.incoming[{address, requester}];
  if (flow == nullptr) {
    const Connection connection{
        {recording_.untraced_party(address), requester}, responder.end, responder.link.service};
    flow = &flows_.emplace_back(RequestFlow{recording_.add(connection), responder.link.mtu});
  }
  return *flow;
}

RequestFlow* TraceReplay::flow_of(uint32_t party, const Address& peer,
                                  const protocol::Packet& packet, bool is_sent) {
  const bool is_request = packet.opcode->role == protocol::Role::request;
  const bool is_datagram = is_request && packet.opcode->service == Service::ud;
  Qp* qp = nullptr;
  if (!is_sent || is_datagram) {
    qp = own_qp(party, is_sent ? packet.source : packet.destination);
  } else if (const auto found = processes_[party].by_peer.find({peer, packet.destination});
             found != processes_[party].by_peer.end()) {
    qp = found->second;
  }
  if (qp == nullptr || is_datagram != (qp->link.service == Service::ud)) return nullptr;
  if (is_datagram)
    return is_sent ? &flow_from(*qp, peer, packet.destination) : &flow_to(*qp, peer, packet.source);
  if (peer != qp->link.peer_address) return nullptr;
  return is_request == is_sent ? &flow_from(*qp, peer, qp->link.peer)
                               : &flow_to(*qp, peer, qp->link.peer);
}

// Requests take their PSNs in the order in which they were fetched.
void TraceReplay::assign_psns(Qp& requester, RequestFlow& flow, const Step& packet) {
  const Op* latest = flow.ops.empty() ? nullptr : flow.ops.back();
  // An unreliable QP may abandon a message half-way and start the next.
  const bool is_new = latest == nullptr || packet.psn >= latest->end_psn() ||
                      (!is_reliable(requester.link.service) && packet.kind == Step::Kind::packet &&
                       packet.psn > latest->first_psn && latest->status == Status::failed);
  if (!is_new || requester.unsent.empty() || !opens_message(packet.opcode().position)) return;
  if (latest != nullptr && latest->end_psn() > packet.psn) {
    flow.ops.back()->psns = static_cast<uint32_t>(packet.psn - latest->first_psn);
  }
  Op& op = *flow.ops.emplace_back(requester.unsent.front());
  requester.unsent.pop_front();
  op.connection = flow.connection;
  op.first_psn = packet.psn;
  op.psns = op.work == Work::flush ? 1 : flow.packets_in(op.length);
}

void TraceReplay::take_packet(uint32_t party, const Record& record) {
  const bool is_sent = record.kind == Kind::packet_sent;
  if (!is_sent) {
    processes_[party].latest = {};
    recording_.parties[party].last_arrival = record.time_ns;
  }
  std::optional<Decoded> decoded = decode_record(record, record.after(sizeof(trace::PacketBody)));
  RequestFlow* flow =
      decoded ? flow_of(party, record.body<trace::PacketBody>().peer, decoded->packet, is_sent)
              : nullptr;
  if (flow == nullptr) return;

  const auto requester = requesters_.find(flow);
  const Endpoint& sender = recording_.connections[flow->connection].end(decoded->step.side);
  const bool sender_is_traced = recording_.parties[sender.party].traced;
  Step& step = flow->add_packet(decoded->step);
  step.time = record.time_ns;
  recording_.store_headers(step, decoded->headers);
  if (!is_sent) {
    // A packet from an untraced end is known only from its arrival.
    if (sender_is_traced || requester != requesters_.end()) step.kind = Step::Kind::arrival;
    step.arrived = step.time;
    processes_[party].latest = {.flow = flow, .arrival = &step};
  }
  if (step.is_cnp()) follow_cnp(*flow, step, is_sent);
  if (step.is_request() && requester != requesters_.end())
    assign_psns(*requester->second, *flow, step);
}

void TraceReplay::take_fpdu(uint32_t party, const Record& record) {
  StreamLog* log = streams_.log_of(party, record.qp);
  Step* step = log != nullptr ? streams_.take_fpdu(*log, record) : nullptr;
  if (record.kind == Kind::fpdu_sent) return;
  processes_[party].latest =
      step != nullptr ? StepTarget{.flow = &log->received, .arrival = step} : StepTarget{};
}

void TraceReplay::take_handshake(uint32_t party, const Record& record) {
  const auto body = record.body<trace::CmBody>();
  const protocol::CmMessage message{.kind = protocol::CmMessage::Kind{record.detail},
                                    .local_id = body.local_id,
                                    .remote_id = body.remote_id,
                                    .service_id = body.service_id,
                                    .qpn = record.qp,
                                    .starting_psn = body.starting_psn,
                                    .reason = static_cast<uint16_t>(body.reason)};
  if (!message.has_known_kind()) return;
  const auto packet = protocol::cm_packet(message);
  std::optional<Decoded> decoded = decode(packet, packet.size());
  assert(decoded);  // The packet was built just above.
  Step& step = decoded->step;
  step.time = record.time_ns;
  recording_.store_headers(step, ConstBytes(packet).first(stored_cm_bytes));
  const uint32_t other = recording_.untraced_party(body.peer);
  if (record.kind == Kind::cm_sent) {
    handshakes_.add(message, step, party, other);
  } else {
    step.kind = Step::Kind::arrival;
    handshakes_.add(message, step, other, party);
  }
}

void TraceReplay::take_fault(uint32_t party, const Record& record) {
  const ConstBytes rest = record.after(sizeof(trace::PacketBody));
  const std::string_view kind = record.text_after(sizeof(trace::PacketBody) + protocol::bth_bytes);
  const auto body = record.body<trace::PacketBody>();
  Step fault{
      .time = record.time_ns, .value = recording_.store_text(kind), .kind = Step::Kind::fault};

  if (const Qp* qp = own_qp(party, record.qp); qp != nullptr && !qp->pending.empty()) {
    return qp->pending.front()->steps.push_back(fault);
  }
  std::optional<Decoded> hit;
  if (body.bytes != 0 && processes_[party].transport == Transport::roce)
    hit = decode_record(record, rest.first(std::min(rest.size(), protocol::bth_bytes)));
  for (const bool is_sent : {true, false}) {
    RequestFlow* flow = hit ? flow_of(party, body.peer, hit->packet, is_sent) : nullptr;
    if (flow == nullptr) continue;
    const auto last =
        flow->steps.rbegin() + std::min(std::ssize(flow->steps), steps_searched_for_fault);
    const auto packet = std::find_if(flow->steps.rbegin(), last, [&](const Step& step) {
      return step.kind == Step::Kind::packet && step.code == hit->step.code &&
             protocol::Psn(step.psn) == hit->packet.psn;
    });
    if (packet == last) continue;
    if (kind.starts_with("drop")) packet->flags |= Step::never_arrives;
    // Place the fault directly after its packet, not after the whole batch.
    fault.time = packet->time;
    fault.psn = packet->psn;
    fault.side = packet->side;
    return flow->steps.push_back(fault);
  }
  const Endpoint where{party, qp_if_named(record.qp)};
  recording_.events.push_back(
      {record.time_ns, Event::Kind::fault, where, base::format("injected fault: {}", kind)});
}

}  // namespace urnic::view
