// The sending half of a connection to a local peer.
//
// A READ or WRITE with nothing before it is one copy by the requester alone, and so is an atomic
// on memory that it can map. All else goes through the ring: short payloads in it, long ones by
// reference. Whatever a shortcut cannot do is sent again by value, so that every failure is found
// by the responder's own checks.
#pragma once

#include "adapter/core/retry_budget.hpp"
#include "adapter/transport/direct/engine/outbound.hpp"

namespace urnic::direct {

class Requester {
 public:
  Requester(core::QueuePair& qp, std::shared_ptr<OutboundChannel> outbound);
  Requester(const Requester&) = delete;
  ~Requester() { stop(); }

  void ring_doorbell() { task_.schedule(); }
  void stop();

  // From the channel.
  void complete_oldest();
  void on_response(const ResponseHeader& response, ConstBytes payload,
                   const OutboundChannel::Pending& pending);
  void on_no_response();
  void on_room();

 private:
  enum class Method : uint8_t { undecided, direct_access, by_reference, by_value };

  void run();
  Method choose_method(const core::SendWqe& wqe);
  // Returns how many bytes it tried to move.
  uint32_t copy_directly(core::SendWqe& wqe);
  void run_atomic_directly(core::SendWqe& wqe);
  // Does the responder's checks. Needs a visit.
  bool locate(const Request& request, uint32_t size, Remote& remote) const;
  bool can_bypass_ring(const Request& request) const;
  bool is_mapped(const Request& request) const;
  bool send_piece(core::SendWqe& wqe);
  bool fill_payload(core::SendWqe& wqe, uint32_t size, Bytes payload);
  void go_back();
  void fail(core::Failure failure);

  core::QueuePair& qp_;
  core::SendQueue& sends_;
  std::shared_ptr<OutboundChannel> outbound_;
  core::RetryBudget retries_;
  base::Task task_;
  base::Timer pause_;
  core::Pacer pacer_;

  // Of the request that is being sent.
  Method method_ = Method::undecided;
  uint32_t offset_ = 0;

  uint32_t mapped_in_a_row_ = 0;  // Requests that took the ring, though they could go alone.
  bool restarts_ = true;
  bool awaits_room_ = false;
  bool awaits_timeout_ = false;
};

}  // namespace urnic::direct
