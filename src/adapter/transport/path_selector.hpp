// Every QP's transport. It publishes the QP to local peers, and chooses before the first
// request whether requests take the wire or the direct path. A fault moves it to the wire for good.
#pragma once

#include "adapter/transport/direct/engine/datagram_sender.hpp"
#include "adapter/transport/direct/engine/requester.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::transport {

class PathSelector final : public core::QpTransport {
 public:
  PathSelector(core::QueuePair& qp, Wire& transport, direct::ChannelSet& channels,
               fabric::SharedState& own_state, fabric::LocalPeers& peers);

  static PathSelector& of(core::QueuePair& qp) {
    return static_cast<PathSelector&>(qp.transport());
  }

  void start_receiving() override;
  void start_sending() override;
  void refresh() override;
  void ring_doorbell() override;
  bool blocks_sends() const override { return wire_->blocks_sends(); }
  void on_first_request() override { wire_->on_first_request(); }
  // The general path starts the watch for silence.
  bool takes_short() const override {
    return route_ == Route::wire && (!watches_for_silence_ || wait_timer_.running()) &&
           wire_->takes_short();
  }
  bool send_short() override { return wire_->send_short(); }
  core::LocalSend send_locally(core::SendWqe& wqe) override;
  // The direct path uses no PSNs, so the wire starts with the first.
  void move_to_wire() override { take(Route::wire); }
  void stop() override;

  // For the short path. Each is null unless the QP sends that way.
  direct::Requester* direct_requester() { return route_ == Route::direct ? &*direct_ : nullptr; }
  direct::DatagramSender* datagram_sender() { return datagrams_ ? &*datagrams_ : nullptr; }

  // The QP's RoCE or iWARP endpoint.
  core::QpTransport& wire() const { return *wire_; }
  bool expects_request_packets();
  // Whether that holds with no look at the peer.
  bool takes_any_packet() const { return !has_local_peer() || own_state_.wire_only; }

 private:
  using Route = core::Route;

  bool has_local_peer() const;
  fabric::PublishedQp& published_qp() const;
  // Null unless the peer is a QP of a live local peer that is connected to this one.
  const fabric::PublishedQp* published_peer();
  bool agrees_with(const fabric::PublishedQp& peer) const;
  bool peer_is_listening();
  void choose_path();
  void take(Route route);
  void wait_for_peer();
  void watch_for_silence();

  core::QueuePair& qp_;
  direct::ChannelSet& channels_;
  fabric::SharedState& own_state_;
  fabric::LocalPeers& peers_;
  std::unique_ptr<core::QpTransport> wire_;
  std::optional<direct::Requester> direct_;
  std::optional<direct::DatagramSender> datagrams_;
  Route route_ = Route::undecided;
  bool watches_for_silence_ = false;
  base::Timer wait_timer_;
  Time waiting_since_ = never;
};

}  // namespace urnic::transport
