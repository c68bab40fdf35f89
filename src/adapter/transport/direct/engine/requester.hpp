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
  Requester(nic::QueuePair& qp, std::shared_ptr<Outbound> outbound);
  Requester(const Requester&) = delete;
  ~Requester() { stop(); }

  void ring_doorbell() { turn_.schedule(); }
  void stop();

  // From the channel.
  void complete_oldest();
  void on_response(const ResponseHeader& response, ConstBytes payload,
                   const Outbound::Pending& pending);
  void on_silence();
  void on_room();

 private:
  enum class Method : uint8_t { undecided, alone, by_reference, by_value };

  void take_turn();
  Method choose_method(const nic::SendEntry& entry);
  // Returns how many bytes it tried to move.
  uint32_t copy_alone(nic::SendEntry& entry);
  void run_atomic_alone(nic::SendEntry& entry);
  // Does the responder's checks. Needs a visit.
  bool locate(const Request& request, uint32_t size, Remote& remote) const;
  bool can_go_alone(const Request& request) const;
  bool is_mapped(const Request& request) const;
  bool send_piece(nic::SendEntry& entry);
  bool fill_payload(nic::SendEntry& entry, uint32_t size, Bytes payload);
  void go_back();
  void fail(nic::Failure failure);

  nic::QueuePair& qp_;
  nic::SendQueue& sends_;
  std::shared_ptr<Outbound> outbound_;
  nic::RetryBudget retries_;
  base::Task turn_;
  base::Timer pause_;
  nic::Pacer pacer_;

  // Of the request that is being sent.
  Method method_ = Method::undecided;
  uint32_t offset_ = 0;

  uint32_t mapped_in_a_row_ = 0;  // Requests that took the ring, though they could go alone.
  bool restarts_ = true;
  bool awaits_room_ = false;
  bool paused_for_silence_ = false;
};

}  // namespace urnic::direct
