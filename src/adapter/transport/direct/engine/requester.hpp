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

// Up to these, two copies through a slow ring and a quick one beat cross-memory attach.
inline constexpr uint32_t max_slow_ring_bytes = 64 * 1024;
inline constexpr uint32_t max_ring_bytes = 256 * 1024;

class Requester {
 public:
  Requester(core::QueuePair& qp, std::shared_ptr<OutboundChannel> outbound);
  Requester(const Requester&) = delete;
  ~Requester();

  void ring_doorbell();
  void stop();

  // The short path, in short_path.hpp and short_path.cpp. It needs only the shard's lock.
  enum class Posted : uint8_t { done, declined, must_queue };
  enum class Sent : uint8_t { all, no_room, declined };

  // The first request, and the first after any wait for a retry, takes the general path.
  bool is_ready() const { return !restarts_ && !outbound_->end().closed(); }
  inline Posted post_short(const core::ShortRequest& work);
  // Returns false if the general path has to send some of the WQEs.
  bool send_committed();
  Sent resume_short();
  inline bool complete_short(uint32_t count);
  inline bool complete_short_read(ConstBytes response);

  // The callbacks of the channel.
  void complete_oldest(uint32_t count = 1);
  void on_response(const ResponseHeader& response, ConstBytes payload, const Pending& pending);
  void on_no_response();
  void on_room();

 private:
  enum class Method : uint8_t { undecided, direct_access, by_reference, by_value };

  [[gnu::always_inline]] bool is_long(const Request& request) const {
    return request.length > max_slow_ring_bytes &&
           (request.length > max_ring_bytes || outbound_->is_slow_for(request.operation));
  }
  inline bool takes_ring(const Request& request);
  [[gnu::noinline]] bool starts_burst();
  inline bool fill_short(const Request& request, const std::byte* local, Bytes payload);
  inline void publish_short(const Request& request, uint8_t flags,
                            const OutboundChannel::Room& room);
  inline bool copy_short(const Request& request, std::byte* local, bool signalled);
  [[gnu::noinline]] bool look_up_and_copy(Operation operation, Key rkey, uint64_t address,
                                          const iovec& local, bool signalled);
  void remember_mapping(Key rkey, const Remote& remote, uint64_t withdrawals);
  Sent send_short();
  void await_room(bool had_room);

  void run();
  void send_some();
  void leave_direct_path();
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
  core::CachedRegion mapped_;  // The part of the peer's memory that was copied to or from last.
  bool restarts_ = true;
  bool awaits_room_ = false;
  bool spends_retry_ = false;
};

}  // namespace urnic::direct
