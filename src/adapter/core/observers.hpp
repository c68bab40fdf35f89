// The hooks through which diagnostics see the core, which knows none of them by name.
#pragma once

#include <optional>
#include <string>

#include "adapter/core/completion_queue.hpp"
#include "adapter/core/failure.hpp"
#include "adapter/core/receive_queue.hpp"
#include "adapter/core/send_queue.hpp"

namespace urnic::core {

// A request that a responder will not carry out.
struct Refusal {
  Failure failure;
  Request request;  // Its length is as much as has arrived.
  bool length_is_final;
  const RecvWqe* receive;  // The receive that the request had taken, or null.
  Domain domain;           // That receive's, or else the QP's.
};

// The end of a connection, where no outstanding WQE is the cause.
struct ConnectionError {
  Failure failure;
  std::string detail;
  std::optional<Request> refused_request{};  // As far as the peer describes it.
};

// Is told of each error before the QP's state changes. This base class ignores them all.
class ErrorObserver {
 public:
  virtual ~ErrorObserver() = default;

  // The oldest WQE is about to complete in error. Returns the failure, or a more exact one.
  virtual Failure on_failure(QueuePair&, const SendWqe&, Failure failure,
                             std::string_view /*transport_detail*/) {
    return failure;
  }
  virtual void on_connection_error(QueuePair&, const ConnectionError&) {}
  // A WQE cannot be sent, because the peer has to send first.
  virtual void on_send_blocked(QueuePair&) {}
  // A local peer has not answered the oldest WQE.
  virtual void on_silence(QueuePair&) {}
  // Called before the NAK is sent.
  virtual void on_refusal(QueuePair&, const Refusal&) {}
  // The oldest WQE has been getting RNR NAKs for this long.
  virtual void on_rnr(QueuePair&, Duration) {}
  virtual void on_wrong_qkey(QueuePair&, Qpn /*source*/, uint32_t /*qkey*/) {}
  virtual void on_overrun(QueuePair&, uint32_t /*capacity*/) {}
  // An unreliable message for `destination` had no QP to go to.
  virtual void on_undeliverable(Qpn /*destination*/, const Path&) {}
};

// Follows each WQE from post to completion. With no observer attached, an event costs one branch.
class QueueObserver {
 public:
  virtual void on_state_change(QueuePair&) {}
  virtual void on_destroy(QueuePair&) {}
  virtual void on_send_posted(QueuePair&, uint64_t /*position*/, const SendWqe&) {}
  // The WQE's lkeys have been checked, and its transport may send it.
  virtual void on_send_started(QueuePair&, uint64_t /*position*/) {}
  virtual void on_rnr_wait(QueuePair&, Duration) {}
  virtual void on_send_completed(QueuePair&, uint64_t /*position*/, const SendWqe&, Failure) {}
  virtual void on_receive_posted(QueuePair&, uint64_t /*wr_id*/) {}
  // The responder is about to use these bytes for a request with an rkey.
  virtual void on_located(QueuePair&, const Request&, const Segments&) {}
  // The responder has read or written the first `bytes` of a request.
  virtual void on_access(QueuePair&, Operation, uint32_t /*bytes*/) {}
  virtual void on_refused(QueuePair&, Failure) {}
  virtual void on_receive_completed(QueuePair&, const RecvWqe&, const ibv_wc&, CompletionQueue&) {}

  QueueObserver* next_observer = nullptr;

 protected:
  ~QueueObserver() = default;
};

// Lets a diagnostic stage incoming bytes, and place them later or in another order.
class PlacementHook {
 public:
  // May replace `target`, where `size` bytes from `offset` in a SEND or a WRITE are about to land.
  virtual void redirect(QueuePair&, Operation, uint32_t offset, uint32_t size,
                        Segments& target) = 0;
  // A whole WRITE has arrived. Returns false if its target is no longer mapped.
  virtual bool finish_write(QueuePair&, const Segments& target) = 0;

 protected:
  ~PlacementHook() = default;
};

}  // namespace urnic::core
