#include "roce/endpoint.hpp"

namespace urnic::roce {

using observe::Counter;

void Endpoint::start_receiving() {
  if (is_reliable(qp_.service())) responder_.emplace(qp_, transmitter_);
  if (qp_.service() == Service::uc) uc_receiver_.emplace(qp_);
}

void Endpoint::start_sending() {
  if (is_reliable(qp_.service())) {
    requester_.emplace(qp_, transmitter_, peer_is_listening_);
  } else {
    unreliable_sender_.emplace(qp_, transmitter_);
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

void Endpoint::receive(const wire::Packet& packet, const Origin& origin) {
  observe::Counters& counters = qp_.nic().counters;
  const bool is_request = packet.opcode->role == wire::Role::request;
  if (packet.opcode->service != qp_.service()) return counters.add(Counter::drops_wrong_service);
  if (is_request && !qp_.accepts_requests()) return counters.add(Counter::drops_no_such_qp);
  if (qp_.service() != Service::ud && origin.source != qp_.path().destination) {
    return counters.add(Counter::drops_wrong_source);
  }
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
