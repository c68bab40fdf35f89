#include <algorithm>

#include "base/text.hpp"
#include "tools/view/analysis/trace_replay.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

using trace::Kind;

// A fault hits a packet of the batch that is being sent, or one that was held back a little.
constexpr ptrdiff_t steps_searched_for_fault = 4096;

// A CNP has no PSN, and must be counted to the same operation at both ends.
void follow_cnp(Lane& lane, Step& cnp, bool is_sent) {
  constexpr size_t most_under_way = 64;
  std::vector<uint64_t>& psns = lane.cnps_under_way;
  if (is_sent) {
    if (psns.size() < most_under_way) psns.push_back(cnp.psn);
  } else if (!psns.empty()) {
    cnp.psn = psns.front();
    psns.erase(psns.begin());
  }
}

// Of a packet with a bad ICRC, or one that a fault hit, only the BTH is known.
std::optional<Decoded> decode_record(const Record& record, ConstBytes headers) {
  if (headers.empty()) return std::nullopt;
  const size_t least = protocol::packet_bytes(protocol::opcode_of(raw(headers[0])), 0);
  return decode(headers, std::max<size_t>(record.body<trace::PacketBody>().bytes, least));
}

}  // namespace

Lane& Replay::lane_from(Qp& requester, const Address& address, Qpn responder) {
  Lane*& lane = requester.outgoing[{address, responder}];
  if (lane == nullptr) {
    const uint32_t connection =
        requester.link.service == Service::ud
            ? story_.add(
                  {requester.end, end_at(requester.end.party, address, responder), Service::ud})
            : connection_of(requester);
    lane = &lanes_.emplace_back(Lane{connection, requester.link.mtu});
    requesters_[lane] = &requester;
  }
  return *lane;
}

Lane& Replay::lane_to(Qp& responder, const Address& address, Qpn requester) {
  if (Qp* traced = qp_at(responder.end.party, address, requester)) {
    const Address& own = processes_[responder.end.party].identity.addresses[raw(address.family())];
    return responder.link.service == Service::ud
               ? lane_from(*traced, own, *responder.end.qp)
               : lane_from(*traced, traced->link.peer_address, traced->link.peer);
  }
  Lane*& lane = responder.incoming[{address, requester}];
  if (lane == nullptr) {
    const Connection connection{
        {story_.untraced_party(address), requester}, responder.end, responder.link.service};
    lane = &lanes_.emplace_back(Lane{story_.add(connection), responder.link.mtu});
  }
  return *lane;
}

Lane* Replay::lane_of(uint32_t party, const Address& peer, const protocol::Packet& packet,
                      bool is_sent) {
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
    return is_sent ? &lane_from(*qp, peer, packet.destination) : &lane_to(*qp, peer, packet.source);
  if (peer != qp->link.peer_address) return nullptr;
  return is_request == is_sent ? &lane_from(*qp, peer, qp->link.peer)
                               : &lane_to(*qp, peer, qp->link.peer);
}

// Requests take their PSNs in the order in which they were fetched.
void Replay::number(Qp& requester, Lane& lane, const Step& packet) {
  const Op* latest = lane.ops.empty() ? nullptr : lane.ops.back();
  // An unreliable QP may give a message up half-way, and go on.
  const bool is_new = latest == nullptr || packet.psn >= latest->end_psn() ||
                      (!is_reliable(requester.link.service) && packet.kind == Step::Kind::packet &&
                       packet.psn > latest->first_psn && latest->status == Status::failed);
  if (!is_new || requester.unsent.empty() || !opens_message(packet.opcode().position)) return;
  if (latest != nullptr && latest->end_psn() > packet.psn) {
    lane.ops.back()->psns = static_cast<uint32_t>(packet.psn - latest->first_psn);
  }
  Op& op = *lane.ops.emplace_back(requester.unsent.front());
  requester.unsent.pop_front();
  op.connection = lane.connection;
  op.first_psn = packet.psn;
  op.psns = op.work == Work::flush ? 1 : lane.packets_in(op.length);
}

void Replay::take_packet(uint32_t party, const Record& record) {
  const bool is_sent = record.kind == Kind::packet_sent;
  if (!is_sent) {
    processes_[party].latest = {};
    story_.parties[party].last_arrival = record.time_ns;
  }
  std::optional<Decoded> decoded = decode_record(record, record.behind(sizeof(trace::PacketBody)));
  Lane* lane = decoded
                   ? lane_of(party, record.body<trace::PacketBody>().peer, decoded->packet, is_sent)
                   : nullptr;
  if (lane == nullptr) return;

  const auto requester = requesters_.find(lane);
  const Connection& connection = story_.connections[lane->connection];
  const End& sender =
      decoded->step.side == Side::requester ? connection.requester : connection.responder;
  const bool sender_is_traced = story_.parties[sender.party].traced;
  Step& step = lane->add_packet(decoded->step);
  step.time = record.time_ns;
  story_.keep_headers(step, decoded->headers);
  if (!is_sent) {
    // What comes from an end without a trace is known from its arrival alone.
    if (sender_is_traced || requester != requesters_.end()) step.kind = Step::Kind::arrival;
    step.arrived = step.time;
    processes_[party].latest = {.lane = lane, .arrival = &step};
  }
  if (step.is_cnp()) follow_cnp(*lane, step, is_sent);
  if (step.is_request() && requester != requesters_.end()) number(*requester->second, *lane, step);
}

void Replay::take_fpdu(uint32_t party, const Record& record) {
  StreamLog* log = streams_.log_of(party, record.qp);
  Step* step = log != nullptr ? streams_.take_fpdu(*log, record) : nullptr;
  if (record.kind == Kind::fpdu_sent) return;
  processes_[party].latest =
      step != nullptr ? Place{.lane = &log->received, .arrival = step} : Place{};
}

void Replay::take_handshake(uint32_t party, const Record& record) {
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
  Step& step = decoded->step;
  step.time = record.time_ns;
  story_.keep_headers(step, decoded->headers);
  const uint32_t other = story_.untraced_party(body.peer);
  if (record.kind == Kind::cm_sent) {
    handshakes_.add(message, step, party, other);
  } else {
    step.kind = Step::Kind::arrival;
    handshakes_.add(message, step, other, party);
  }
}

void Replay::take_fault(uint32_t party, const Record& record) {
  const ConstBytes rest = record.behind(sizeof(trace::PacketBody));
  const std::string_view kind = record.text_behind(sizeof(trace::PacketBody) + protocol::bth_bytes);
  const auto body = record.body<trace::PacketBody>();
  Step fault{.time = record.time_ns, .value = story_.keep_text(kind), .kind = Step::Kind::fault};

  if (const Qp* qp = own_qp(party, record.qp); qp != nullptr && !qp->pending.empty()) {
    return qp->pending.front()->steps.push_back(fault);
  }
  std::optional<Decoded> hit;
  if (body.bytes != 0 && processes_[party].transport == Transport::roce)
    hit = decode_record(record, rest.first(std::min(rest.size(), protocol::bth_bytes)));
  for (const bool is_sent : {true, false}) {
    Lane* lane = hit ? lane_of(party, body.peer, hit->packet, is_sent) : nullptr;
    if (lane == nullptr) continue;
    const auto last =
        lane->steps.rbegin() + std::min(std::ssize(lane->steps), steps_searched_for_fault);
    const auto packet = std::find_if(lane->steps.rbegin(), last, [&](const Step& step) {
      return step.kind == Step::Kind::packet && step.code == hit->step.code &&
             protocol::Psn(step.psn) == hit->packet.psn;
    });
    if (packet == last) continue;
    if (kind.starts_with("drop")) packet->flags |= Step::never_arrives;
    // Right behind its packet, rather than behind the whole batch.
    fault.time = packet->time;
    fault.psn = packet->psn;
    fault.side = packet->side;
    return lane->steps.push_back(fault);
  }
  const std::optional<Qpn> number = record.qp == Qpn{} ? std::nullopt : std::optional(record.qp);
  story_.events.push_back({record.time_ns,
                           Event::Kind::fault,
                           {party, number},
                           base::format("injected fault: {}", kind)});
}

}  // namespace urnic::view
