// Carries a peer's FPDUs to the QP, and sends the responses as the pipe has room for them.
#pragma once

#include "adapter/transport/iwarp/engine/framer.hpp"
#include "base/fixed_queue.hpp"

namespace urnic::iwarp {

// A request that the responder will not carry out. The witness has seen it.
struct Objection {
  nic::Failure failure;
  wire::Fpdu offender;
};

class Responder {
 public:
  Responder(nic::QueuePair& qp, Framer& framer, bool expects_ready_message)
      : qp_(qp), framer_(framer), expects_ready_message_(expects_ready_message) {}

  std::optional<Objection> receive(const wire::Fpdu& fpdu);

  bool owes_response() const { return !debts_.empty(); }
  bool in_message() const { return sent_bytes_ != 0; }
  // Adds the next FPDU of what it owes.
  std::optional<Objection> send_next();

 private:
  nic::Failure take_send(const wire::Fpdu& fpdu, const Request& request, Position position);
  nic::Failure take_write(const wire::Fpdu& fpdu, const Request& request);
  nic::Failure take_immediate(const Request& request);
  nic::Failure take_question(wire::Fpdu fpdu, const Request& request);
  Objection object(nic::Failure failure, const wire::Fpdu& fpdu, const Request& request,
                   Position position) const;

  nic::QueuePair& qp_;
  Framer& framer_;
  bool expects_ready_message_;
  uint32_t send_bytes_ = 0;   // Of the Send that is arriving.
  uint32_t write_bytes_ = 0;  // Of the latest Write, which Immediate Data may follow.
  bool in_write_ = false;
  // Read Requests, and Atomic Requests with the old value in place of their operand.
  base::FixedQueue<wire::Fpdu, nic::limits::read_depth> debts_;
  uint32_t sent_bytes_ = 0;  // Of the first debt.
};

}  // namespace urnic::iwarp
