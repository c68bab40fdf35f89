// A QP's carrier. It publishes the QP to neighbours, and settles once, before the first request,
// whether requests take the wire or the direct path.
#pragma once

#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/direct/engine/requester.hpp"
#include "adapter/transport/wire_transport.hpp"
#include "fabric/membership.hpp"

namespace urnic::transport {

class PathSelector final : public core::QpTransport {
 public:
  PathSelector(core::QueuePair& qp, WireTransport& transport, direct::ChannelSet& channels,
               fabric::Membership& membership);

  static PathSelector& of(core::QueuePair& qp) {
    return static_cast<PathSelector&>(qp.transport());
  }

  void start_receiving() override;
  void start_sending() override;
  void refresh() override;
  void ring_doorbell() override;
  void stop() override;

  // What the transport made for this QP.
  core::QpTransport& wire() const { return *wire_; }
  bool expects_request_packets();

 private:
  using Route = core::Route;

  bool has_local_peer() const;
  fabric::PublishedQp& own_notice() const;
  // Null unless the peer is a living neighbour's QP that is connected to this one.
  const fabric::PublishedQp* peer_notice();
  bool agrees_with(const fabric::PublishedQp& peer) const;
  bool peer_is_listening();
  void settle();
  void wait_for_peer();

  core::QueuePair& qp_;
  direct::ChannelSet& channels_;
  fabric::Membership& membership_;
  std::unique_ptr<core::QpTransport> wire_;
  std::optional<direct::Requester> direct_;
  Route route_ = Route::unsettled;
  base::Timer settle_timer_;
  Time waiting_since_ = never;
};

}  // namespace urnic::transport
