// A QP's carrier. It publishes the QP to neighbours, and settles once, before the first request,
// whether requests take the wire or the direct path.
#pragma once

#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/direct/engine/requester.hpp"
#include "adapter/transport/wire_transport.hpp"
#include "fabric/membership.hpp"

namespace urnic::runtime {

class Connection final : public nic::Carrier {
 public:
  Connection(nic::QueuePair& qp, WireTransport& transport, direct::Exchange& exchange,
             Membership& membership);

  static Connection& of(nic::QueuePair& qp) { return static_cast<Connection&>(qp.carrier()); }

  void start_receiving() override;
  void start_sending() override;
  void refresh() override;
  void ring_doorbell() override;
  void stop() override;

  // What the transport made for this QP.
  nic::Carrier& wire() const { return *wire_; }
  bool expects_request_packets();

 private:
  using Route = observe::Route;

  bool has_local_peer() const;
  control::QpNotice& own_notice() const;
  // Null unless the peer is a living neighbour's QP that is connected to this one.
  const control::QpNotice* peer_notice();
  bool agrees_with(const control::QpNotice& peer) const;
  bool peer_is_listening();
  void settle();
  void wait_for_peer();

  nic::QueuePair& qp_;
  direct::Exchange& exchange_;
  Membership& membership_;
  std::unique_ptr<nic::Carrier> wire_;
  std::optional<direct::Requester> direct_;
  Route route_ = Route::unsettled;
  base::Timer settle_timer_;
  Time waiting_since_ = never;
};

}  // namespace urnic::runtime
