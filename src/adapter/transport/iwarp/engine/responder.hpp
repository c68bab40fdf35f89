// Carries a peer's FPDUs to the QP, and sends the responses as the pipe has room for them.
#pragma once

#include "adapter/transport/iwarp/engine/framer.hpp"
#include "base/fixed_queue.hpp"

namespace urnic::iwarp {

class Responder {
 public:
  Responder(core::QueuePair& qp, Framer& framer, bool expects_ready_message)
      : qp_(qp), framer_(framer), expects_ready_message_(expects_ready_message) {}

  // This may fail the QP, and so may send_next(). The short path returns false instead.
  bool receive(const protocol::Fpdu& fpdu);

  bool has_pending_response() const { return !pending_responses_.empty(); }
  bool in_message() const { return sent_bytes_ != 0; }
  // Adds the next FPDU of the oldest pending response.
  bool send_next();

 private:
  core::Failure take_send(const protocol::Fpdu& fpdu, const Request& request, Position position);
  core::Failure take_write(const protocol::Fpdu& fpdu, const Request& request);
  core::Failure take_immediate(const Request& request);
  core::Failure take_read_or_atomic(protocol::Fpdu fpdu, const Request& request);
  bool refuse(core::Failure failure, const protocol::Fpdu& fpdu, const Request& request,
              Position position);

  core::QueuePair& qp_;
  Framer& framer_;
  bool expects_ready_message_;
  uint32_t send_bytes_ = 0;   // Of the Send that is arriving.
  uint32_t write_bytes_ = 0;  // Of the latest Write, which Immediate Data may follow.
  bool in_write_ = false;
  // Read Requests, and Atomic Requests with the old value in place of their operand.
  base::FixedQueue<protocol::Fpdu, core::limits::read_depth> pending_responses_;
  uint32_t sent_bytes_ = 0;  // Of the oldest pending response.
};

}  // namespace urnic::iwarp
