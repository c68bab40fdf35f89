// The sending half of a connection to a local peer.
// A READ or WRITE with no WQE before it is one copy by the requester, and an atomic on mapped
// memory is one CPU atomic. All else goes through the ring: short payloads by value, long ones by
// reference. A request whose direct access fails is sent again by value, so that the responder's
// own checks find every failure.
#pragma once

#include "adapter/core/retries.hpp"
#include "adapter/transport/direct/engine/burst_detector.hpp"
#include "adapter/transport/direct/engine/outbound.hpp"

namespace urnic::direct {

class Requester {
 public:
  Requester(core::QueuePair& qp, std::shared_ptr<OutboundChannel> outbound);
  Requester(const Requester&) = delete;
  ~Requester() { stop(); }

  void ring_doorbell();
  void stop();

  // The callbacks of the channel.
  void complete_oldest(uint32_t count = 1);
  void on_response(const ResponseHeader& response, ConstBytes payload,
                   const OutboundChannel::Pending& pending);
  void on_no_response();
  void on_room();

 private:
  enum class Method : uint8_t { undecided, direct_access, by_reference, by_value };

  // The short path, in short_path.cpp. send_short() returns whether nothing is left to send.
  bool send_short();
  bool send_short(core::SendWqe& wqe, std::byte* local);
  bool copy_short(core::SendWqe& wqe, std::byte* local);

  void run();
  Method choose_method(const core::SendWqe& wqe);
  // Returns how many bytes it tried to move.
  uint32_t copy_directly(core::SendWqe& wqe);
  void run_atomic_directly(core::SendWqe& wqe);
  // Does the responder's checks. Needs a CopyGuard.
  bool locate(const Request& request, uint32_t size, Remote& remote) const;
  bool can_bypass_ring(const Request& request) const;
  bool is_mapped(const Request& request) const;
  bool send_piece(core::SendWqe& wqe);
  bool fill_payload(core::SendWqe& wqe, uint32_t size, Bytes payload);
  void cancel();
  void go_back();
  void fail(core::Failure failure);

  core::QueuePair& qp_;
  core::SendQueue& sends_;
  std::shared_ptr<OutboundChannel> outbound_;
  base::Task task_;
  core::Retries retries_;
  base::Timer rto_timer_;
  core::Pacer pacer_;

  // Of the request that is being sent.
  Method method_ = Method::undecided;
  uint32_t offset_ = 0;

  uint64_t by_value_position_ = UINT64_MAX;  // Of the WQE whose direct access or fetch has failed.
  uint32_t mapped_in_a_row_ = 0;             // Requests to mapped memory that had to take the ring.
  BurstDetector burst_;
  bool restarts_ = true;
  bool awaits_room_ = false;
  bool spends_retry_ = false;
};

}  // namespace urnic::direct
