#include "adapter/transport/roce/engine/endpoint.hpp"

#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::roce {

using core::Counter;

void Endpoint::start_receiving() {
  requester_.reset();
  congestion_.emplace(qp_.nic().scheduler, transmitter_.port().bits_per_second());
  if (is_reliable(qp_.service())) responder_.emplace(qp_, transmitter_, *congestion_);
  if (qp_.service() == Service::uc) uc_receiver_.emplace(qp_);
}

void Endpoint::start_sending() {
  if (is_reliable(qp_.service())) {
    requester_.emplace(qp_, transmitter_, *congestion_, peer_is_listening_);
  } else {
    unreliable_sender_.emplace(qp_, transmitter_, *congestion_);
  }
}

void Endpoint::ring_doorbell() {
  if (requester_) requester_->ring_doorbell();
  if (unreliable_sender_) unreliable_sender_->ring_doorbell();
}

void Endpoint::stop() {
  if (requester_) requester_->stop();
  if (responder_) responder_->stop();
  if (unreliable_sender_) unreliable_sender_->stop();
}

void Endpoint::on_cnp() {
  if (!congestion_) return;
  qp_.count(Counter::wire_cnps_received);
  congestion_->on_cnp();
  if (requester_) requester_->on_cnp();
}

// A marked ACK gets no CNP, since a lower rate would not reduce ACKs. Nor does a multicast packet,
// since one member must not slow all the others.
void Endpoint::send_cnp(const protocol::Packet& packet, const Origin& origin) {
  qp_.count(Counter::wire_ecn_marks);
  const Time now = qp_.nic().scheduler.now();
  if (now < next_cnp_at_ || !packet.opcode->has_payload() || origin.destination.is_multicast())
    return;
  next_cnp_at_ = now + cnp_interval;
  qp_.count(Counter::wire_cnps_sent);
  if (qp_.service() != Service::ud)
    return transmitter_.add(qp_.path(), {&protocol::cnp_opcode(), qp_.peer()});
  const auto reach =
      origin.source == origin.destination ? Path::Reach::this_host : Path::Reach::network;
  transmitter_.add({origin.source, reach}, {&protocol::cnp_opcode(), packet.source});
}

bool Endpoint::receive_short(const protocol::Packet& packet, const Origin& origin,
                             const Transmitter& transmitter) {
  const protocol::Opcode& opcode = *packet.opcode;
  if (&transmitter != &transmitter_ || opcode.service != Service::rc ||
      opcode.role == protocol::Role::congestion_notice || qp_.service() != Service::rc ||
      origin.is_marked() || origin.source != qp_.path().destination) {
    return false;
  }
  if (opcode.role != protocol::Role::request)
    return requester_ && requester_->stays_in_shard(packet) && requester_->receive(packet);
  if (!responder_ || !responder_->receive_short(packet)) return false;
  if (closes_message(opcode.position)) qp_.count(Counter::wire_requests_served);
  return true;
}

void Endpoint::receive(const protocol::Packet& packet, const Origin& origin) {
  core::Counters& counters = qp_.nic().counters;
  const bool is_request = packet.opcode->role == protocol::Role::request;
  const bool is_cnp = packet.opcode->role == protocol::Role::congestion_notice;
  if (packet.opcode->service != qp_.service() && !is_cnp)
    return counters.add(Counter::drops_wrong_service);
  if (is_request && !qp_.accepts_requests()) {
    trace::discarded(trace::Discard::no_qp);
    if (!is_reliable(qp_.service()))
      qp_.nic().error_observer->on_undeliverable(qp_.number(),
                                                 {origin.destination, Path::Reach::this_host});
    return counters.add(Counter::drops_no_such_qp);
  }
  if (qp_.service() != Service::ud && origin.source != qp_.path().destination)
    return counters.add(Counter::drops_wrong_source);
  if (is_cnp) return on_cnp();
  if (origin.is_marked()) send_cnp(packet, origin);
  if (is_request && closes_message(packet.opcode->position)) {
    counters.add(Counter::wire_requests_served);
  }

  if (!is_request) {
    if (requester_) requester_->receive(packet);
  } else if (qp_.service() == Service::ud) {
    receive_datagram(qp_, packet, origin);
  } else if (responder_) {
    responder_->receive(packet);
  } else if (uc_receiver_) {
    uc_receiver_->receive(packet);
  }
}

}  // namespace urnic::roce
