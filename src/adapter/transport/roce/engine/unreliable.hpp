// The services without acknowledgements: UC and UD.
#pragma once

#include "adapter/transport/roce/engine/dcqcn.hpp"
#include "adapter/transport/roce/engine/transmitter.hpp"

namespace urnic::roce {

// Completes each request as soon as its packets are built.
class UnreliableSender {
 public:
  UnreliableSender(nic::QueuePair& qp, Transmitter& transmitter, Dcqcn& congestion);

  void ring_doorbell() { turn_.schedule(); }
  void stop();

 private:
  void take_turn();

  nic::QueuePair& qp_;
  Transmitter& transmitter_;
  Dcqcn& congestion_;
  base::Task turn_;
  nic::Pacer pacer_;
  base::Timer pause_;
  uint64_t next_psn_;
};

// A gap costs a UC message that it falls in, and nothing more.
class UcReceiver {
 public:
  explicit UcReceiver(nic::QueuePair& qp) : qp_(qp), expected_(qp.attributes().rq_psn) {}

  void receive(const wire::Packet& packet);

 private:
  nic::QueuePair& qp_;
  wire::Psn expected_;
};

void receive_datagram(nic::QueuePair& qp, const wire::Packet& packet, const Origin& origin);

}  // namespace urnic::roce
