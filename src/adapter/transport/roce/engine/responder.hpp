// The receiving half of a reliable connection: takes packets in PSN order, answers duplicates
// without doing their work again, and sends ACKs, NAKs and responses in order.
#pragma once

#include "adapter/transport/roce/engine/dcqcn.hpp"
#include "adapter/transport/roce/engine/transmitter.hpp"
#include "base/fixed_queue.hpp"

namespace urnic::roce {

// Whether a SEND or WRITE packet has the length that its position and the path MTU demand.
bool has_legal_length(const protocol::Packet& packet, uint32_t mtu);

class Responder {
 public:
  Responder(core::QueuePair& qp, Transmitter& transmitter, Dcqcn& congestion);

  void receive(const protocol::Packet& packet);
  // The same with only the shard's lock. Returns false if the general path has to take the packet.
  bool receive_short(const protocol::Packet& packet);
  // Sends any pending ACK, so that a program may destroy its QP as soon as it has its message.
  void stop();

 private:
  struct Read {
    Request request;
    uint64_t psn = 0;
    uint32_t msn = 0;
    uint32_t packets_sent = 0;
  };

  struct AtomicResult {
    uint64_t psn = 0;
    uint64_t original = 0;
  };

  core::Failure accept(const protocol::Packet& packet);
  core::Failure accept_payload(const protocol::Packet& packet);
  bool end_message(const Request& request);
  core::Failure accept_read(const Request& request);
  core::Failure accept_atomic(const protocol::Packet& packet);
  void on_duplicate(uint64_t psn, const protocol::Packet& packet);
  void on_psn_gap(uint64_t psn);
  void refuse(uint64_t psn, core::Failure failure, const Request& request,
              Position position = Position::only, size_t size = 0);

  void run();
  // These return false if a READ failed, and with it the QP, or if the short path has left that to
  // the general path. The first sends every pending response at once, because whatever is sent next
  // must follow them.
  bool send_read_responses();
  bool send_read_response();
  void send_word_response(uint64_t psn, Operation operation, uint64_t original);
  void send_nak(uint64_t psn, protocol::Syndrome syndrome);
  protocol::Packet response(protocol::Role role, uint64_t psn,
                            Position position = Position::only) const;
  void schedule_ack();

  core::QueuePair& qp_;
  Transmitter& transmitter_;
  core::Counters& counters_;
  Dcqcn& congestion_;
  base::Task task_;
  core::Pacer pacer_;

  uint64_t expected_psn_;
  uint32_t msn_ = 0;
  uint32_t ack_reqs_ = 0;  // AckReq bits seen since the last ACK.
  bool reply_is_likely_ = false;
  uint64_t sent_at_last_message_ = 0;
  // After a NAK, the highest PSN that has been dropped; otherwise 0.
  uint64_t dropped_up_to_ = 0;
  bool reads_hold_duplicates_ = false;
  base::FixedQueue<Read, core::limits::read_depth> reads_;
  base::FixedQueue<AtomicResult, core::limits::read_depth> atomic_results_;
};

}  // namespace urnic::roce
