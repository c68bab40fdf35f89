// Turns a QP's requests into FPDUs, and takes their responses. Nothing is acknowledged: a SEND or a
// WRITE is complete once TCP has its bytes.
#pragma once

#include "adapter/transport/iwarp/engine/framer.hpp"

namespace urnic::iwarp {

class Requester {
 public:
  Requester(core::QueuePair& qp, Framer& framer)
      : qp_(qp),
        sends_(qp.sends()),
        framer_(framer),
        stream_ends_(qp.attributes().cap.max_send_wr, 0) {}

  // Adds the next FPDU, and returns false if there is none. This may fail the QP.
  bool send_next();
  bool in_message() const { return sent_bytes_ != 0; }
  // An empty Write belongs to no WQE. In peer-to-peer mode the first one lets the passive side
  // send.
  void send_empty_write();

  // Whether completing all that is in flight would need only the shard's lock.
  bool stays_in_shard() const;
  // Returns whether any request completed.
  bool complete_sent();

  // Returns false if the response fits no request, or the short path declines it. This may fail the
  // QP.
  bool receive(const protocol::Fpdu& response);

  // Whether an FPDU that a Terminate quotes is part of the oldest request.
  bool is_oldest(const protocol::Fpdu& quoted);

 private:
  bool send_read_or_atomic(const core::SendWqe& wqe);
  bool send_payload(core::SendWqe& wqe);
  uint32_t oldest_read_msn() {
    return framer_.next_msn(protocol::DdpQueue::reads) - outstanding_reads_;
  }
  void complete_oldest();

  core::QueuePair& qp_;
  core::SendQueue& sends_;
  Framer& framer_;
  // By WQE position: the offset in the stream at which a SEND or a WRITE ends.
  core::DescriptorRing<uint64_t> stream_ends_;
  uint32_t sent_bytes_ = 0;      // Of the next request.
  uint32_t received_bytes_ = 0;  // Of the oldest one's response.
  uint32_t in_flight_ = 0;
  uint32_t outstanding_reads_ = 0;  // READs and atomics.
};

}  // namespace urnic::iwarp
