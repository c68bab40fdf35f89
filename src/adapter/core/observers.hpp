// Who is shown each failure while the evidence is still there. This base class looks away.
#pragma once

#include <optional>
#include <string>

#include "adapter/core/failure.hpp"
#include "adapter/core/receive_queue.hpp"
#include "adapter/core/send_queue.hpp"
#include "base/time.hpp"

namespace urnic::core {

// A request that a responder will not carry out.
struct Refusal {
  Failure failure;
  Request request;  // Its length is as much as has been seen of it.
  bool length_is_final;
  const RecvWqe* receive;  // The one that it had taken, or null.
  Domain domain;           // Of that receive, or else of the QP.
};

// The end of a connection, which is no fault of a request that is still outstanding.
struct ConnectionError {
  Failure failure;
  std::string detail;
  std::optional<Request>
      refused_request{};  // One that the peer has refused, as far as the peer tells.
};

class ErrorObserver {
 public:
  virtual ~ErrorObserver() = default;

  // The oldest request is about to complete in error. Returns the failure, or a more exact one.
  // `detail` is what the carrier knows besides, if anything.
  virtual Failure on_failure(QueuePair&, const SendWqe&, Failure failure,
                             std::string_view /*detail*/) {
    return failure;
  }
  virtual void on_connection_error(QueuePair&, const ConnectionError&) {}
  // A request may not go, because the peer has yet to speak.
  virtual void on_send_blocked(QueuePair&) {}
  // Comes before the requester can hear of it.
  virtual void on_refusal(QueuePair&, const Refusal&) {}
  // The oldest request has found no receive, again and again for this long.
  virtual void on_rnr(QueuePair&, Duration) {}
  virtual void on_wrong_qkey(QueuePair&, Qpn /*source*/, uint32_t /*qkey*/) {}
  virtual void on_overrun(QueuePair&, uint32_t /*capacity*/) {}
  // An unreliable message for `destination` had no QP to go to.
  virtual void on_undeliverable(Qpn /*destination*/, const Path&) {}
};

// Who sees each request end, under --strict.
class WqeObserver {
 public:
  virtual void on_success(QueuePair& qp, const SendWqe& wqe) = 0;

 protected:
  ~WqeObserver() = default;
};

}  // namespace urnic::core
