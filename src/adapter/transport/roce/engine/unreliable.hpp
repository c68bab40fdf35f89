// The services without acknowledgements: UC and UD.
#pragma once

#include "adapter/transport/roce/engine/dcqcn.hpp"
#include "adapter/transport/roce/engine/transmitter.hpp"

namespace urnic::roce {

// Completes each request as soon as its packets are built.
class UnreliableSender {
 public:
  UnreliableSender(core::QueuePair& qp, Transmitter& transmitter, Dcqcn& congestion);

  void ring_doorbell() { task_.schedule(); }
  void stop();

 private:
  void run();

  core::QueuePair& qp_;
  Transmitter& transmitter_;
  Dcqcn& congestion_;
  base::Task task_;
  core::Pacer pacer_;
  base::Timer pause_;
  uint64_t next_psn_;
  uint64_t position_ = 0;  // Of the WQE that is being sent.
  uint32_t packets_sent_ = 0;
};

// A PSN gap drops the UC message that it falls in, and no other.
class UcReceiver {
 public:
  explicit UcReceiver(core::QueuePair& qp) : qp_(qp), expected_psn_(qp.attributes().rq_psn) {}

  void receive(const protocol::Packet& packet);

 private:
  core::QueuePair& qp_;
  protocol::Psn expected_psn_;
};

void receive_datagram(core::QueuePair& qp, const protocol::Packet& packet, const Origin& origin);

}  // namespace urnic::roce
