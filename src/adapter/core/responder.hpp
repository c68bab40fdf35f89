// What a QP does with the requests that reach it, on any path: checks them, consumes receives,
// moves the bytes and completes. A failure changes nothing until the transport calls refuse().
#pragma once

#include "adapter/core/completion_queue.hpp"
#include "adapter/core/forwarder.hpp"
#include "adapter/core/receive_queue.hpp"
#include "base/address.hpp"
#include "base/request.hpp"

namespace urnic::core {

class QueuePair;

// An unreliable QP survives a bad request, but not a fault in its own receive.
inline bool refusal_ends_qp(Service service, Failure failure) {
  return is_reliable(service) || row_of(failure).nak == Nak::remote_operation;
}

// An unreliable QP drops a message that is too long, and its receive serves the next. A receive
// from an SRQ has left its queue, and so completes in error.
bool refusal_spends_receive(const QueuePair& qp, Failure failure);

// The async event for a failure that no CQE of the QP reports.
inline ibv_event_type event_for(Failure failure) {
  const ibv_wc_status status = row_of(failure).requester_status;
  if (status == IBV_WC_REM_ACCESS_ERR) return IBV_EVENT_QP_ACCESS_ERR;
  return status == IBV_WC_REM_INV_REQ_ERR ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_FATAL;
}

struct Datagram {
  Request request;
  Qpn source{};
  uint32_t qkey = 0;
  bool is_multicast = false;
  Family family = Family::ipv4;
  ConstBytes route_header;
  ConstBytes payload;

  // On RoCE, Mellanox adapters put the kind of header in the CQE's `sl`, and UCX relies on it.
  uint8_t service_level() const { return family == Family::ipv4 ? 2 : 1; }
};

class Responder {
 public:
  explicit Responder(QueuePair& qp);

  // A piece of a SEND or a WRITE. The first piece's request has the address, and the last one's the
  // tag. A transport that moves the bytes itself calls admit() and then commit().
  Failure deliver(const Request& request, Position position, ConstBytes payload);
  Failure admit(const Request& request, Position position, uint32_t size, Segments& target);
  Failure commit(const Request& request, Position position, uint32_t size);
  // If this holds, every piece must go through deliver().
  bool needs_payload() const { return needs_payload_; }
  // The failure to report if the target of the piece just admitted is not mapped.
  Failure target_gone() const;

  // Delivers a datagram, or drops it.
  void receive(const Datagram& datagram);

  // The short path, for whole requests from the QP's short_peer().
  inline bool deliver_short(const Request& request, ConstBytes payload);
  inline bool deliver_short(const Datagram& datagram);
  inline bool read_short(const Request& request, std::byte* into);
  // Whether deliver() would raise no event for a piece of this request, and invalidate no key. It
  // then needs only the shard's lock.
  bool stays_in_shard(const Request& request) const;

  // Whether a request that has a response of its own may start, beside `outstanding` such requests.
  Failure admit_read_or_atomic(size_t outstanding) const;
  // Where all of a READ's bytes are, if the short path can tell. Otherwise null.
  const std::byte* place_of(const Request& read);
  // Checks a READ, and copies `into.size()` bytes from `offset` in it.
  Failure read(const Request& request, uint32_t offset, Bytes into);
  // An atomic, an ATOMIC WRITE or a FLUSH.
  Failure execute(const Request& request, ConstBytes payload, uint64_t& original);

  bool in_message() const { return in_message_; }
  // Forgets a message that will not be finished. Its receive serves the next one.
  void abandon_message() { in_message_ = false; }

  // Refuses a piece of a request. The error report is published before `send_nak` runs, and the QP
  // changes state only after it. An RNR NAK leaves the QP as it is.
  template <typename SendNak>
  void refuse(Failure failure, const Request& request, Position position, size_t size,
              SendNak send_nak) {
    const bool is_rnr = report(failure, request, position, size);
    send_nak();
    if (!is_rnr) fail(failure);
  }
  // A reliable QP enters its error state. An unreliable one drops the message where it can.
  void fail(Failure failure);
  void flush();
  void clear();

 private:
  // The queue, the CQ and the domain that serve a request. With XRC the request chooses them.
  struct Source {
    ReceiveQueue* receives = nullptr;
    CompletionQueue* cq = nullptr;
    Domain domain{};
  };

  inline const ReceiveQueue::StoredWqe* peek_short_receive(const Request& request) const;
  inline bool locate_short(const ReceiveQueue::StoredWqe& receive, uint32_t size,
                           std::byte*& target);
  inline bool admit_short(const Request& request, Operation operation);
  inline ibv_wc& complete_short(uint64_t wr_id, const Request& request, uint32_t size, Qpn source);

  // What tag matching changes in the completion of the current SEND.
  struct Tagging {
    ibv_wc_opcode opcode = IBV_WC_TM_NO_TAG;
    ibv_wc_status status = IBV_WC_SUCCESS;
    unsigned flags = 0;
    ibv_wc_tm_info match{};
  };

  Failure place(const Request& request, Position position, ConstBytes payload);
  [[gnu::noinline]] Failure forward(const Request& request, Position position, ConstBytes payload);
  // These two are in tag_matching.cpp.
  [[gnu::noinline]] Failure match_and_place(const Request& request, Position position,
                                            ConstBytes payload);
  void announce_match();
  Failure deliver(const Datagram& datagram);
  Failure choose_source(const Request& request, Source& source) const;
  Failure locate(const Request& request, uint32_t rights, uint32_t offset, uint32_t size,
                 Segments& out) const;
  Failure claim_receive(const Source& source);
  Failure locate_in_receive(uint32_t size, Segments& target);
  Failure finish_staged_write();
  bool report(Failure failure, const Request& request, Position position, size_t size) const;
  Failure flush_range(const Request& request) const;
  void complete_receive(ibv_wc& wc, const Request& last);
  void fail_receive(Failure failure);

  QueuePair& qp_;
  KeyCache rkeys_;
  bool needs_payload_;
  bool in_message_ = false;
  bool has_receive_ = false;
  uint32_t offset_ = 0;
  Request message_;
  RecvWqe receive_;
  Tagging tagging_;
};

}  // namespace urnic::core
