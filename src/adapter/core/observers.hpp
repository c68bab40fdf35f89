// Who is shown each failure while the evidence is still there. This base class looks away.
#pragma once

#include <optional>
#include <string>

#include "adapter/core/failure.hpp"
#include "adapter/core/receive_queue.hpp"
#include "adapter/core/send_queue.hpp"
#include "base/time.hpp"

namespace urnic::nic {

// A request that a responder will not carry out.
struct Refusal {
  Failure failure;
  Request request;  // Its length is as much as has been seen of it.
  bool length_is_final;
  const Receive* receive;  // The one that it had taken, or null.
  Domain domain;           // Of that receive, or else of the QP.
};

// The end of a connection, which is no fault of a request that is still outstanding.
struct Breakdown {
  Failure failure;
  std::string detail;
  std::optional<Request> culprit{};  // One that the peer has refused, as far as the peer tells.
};

class Witness {
 public:
  virtual ~Witness() = default;

  // The oldest request is about to complete in error. Returns the failure, or a more exact one.
  // `detail` is what the carrier knows besides, if anything.
  virtual Failure on_failure(QueuePair&, const SendEntry&, Failure failure,
                             std::string_view /*detail*/) {
    return failure;
  }
  virtual void on_breakdown(QueuePair&, const Breakdown&) {}
  // A request may not go, because the peer has yet to speak.
  virtual void on_held_back(QueuePair&) {}
  // Comes before the requester can hear of it.
  virtual void on_refusal(QueuePair&, const Refusal&) {}
  // The oldest request has found no receive, again and again for this long.
  virtual void on_rnr(QueuePair&, Duration) {}
  virtual void on_wrong_qkey(QueuePair&, Qpn /*source*/, uint32_t /*qkey*/) {}
  virtual void on_overrun(QueuePair&, uint32_t /*capacity*/) {}
  // An unreliable message for `destination` had no QP to go to.
  virtual void on_stray(Qpn /*destination*/, const Path&) {}
};

// Who sees each request end, under --strict.
class Inspector {
 public:
  virtual void on_success(QueuePair& qp, const SendEntry& entry) = 0;

 protected:
  ~Inspector() = default;
};

}  // namespace urnic::nic
