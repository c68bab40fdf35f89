#include "adapter/transport/path_selector.hpp"

namespace urnic::transport {

PathSelector::PathSelector(core::QueuePair& qp, Wire& transport, direct::ChannelSet& channels,
                           fabric::SharedState& own_state, fabric::LocalPeers& peers)
    : qp_(qp),
      channels_(channels),
      own_state_(own_state),
      peers_(peers),
      wire_(transport.create_qp_transport(qp, [this] { return peer_is_listening(); })),
      wait_timer_(qp.nic().scheduler,
                  [this] { route_ == Route::undecided ? choose_path() : watch_for_silence(); }) {
  // Diagnostics follow datagrams only as packets.
  if (qp.service() == Service::ud && qp.nic().has_short_path && !own_state.wire_only)
    datagrams_.emplace(qp, channels, peers);
}

core::LocalSend PathSelector::send_locally(core::SendWqe& wqe) {
  return datagrams_ && !qp_.is_impaired() ? datagrams_->send(wqe) : core::LocalSend::not_local;
}

bool PathSelector::has_local_peer() const {
  return qp_.service() != Service::ud && qp_.path().reach == Path::Reach::this_host;
}

fabric::PublishedQp& PathSelector::published_qp() const {
  return own_state_.qps[index_of(qp_.number())];
}

const fabric::PublishedQp* PathSelector::published_peer() {
  if (!has_local_peer()) return nullptr;
  const fabric::PeerStatePtr& shared_state = peers_.local_peer(slot_of(qp_.peer()));
  if (!shared_state) return nullptr;
  const fabric::PublishedQp& published = (*shared_state)->qps[index_of(qp_.peer())];
  return published.is_connected_to(qp_.number()) ? &published : nullptr;
}

// QPs whose attributes disagree take the wire, where they fail as they would on hardware.
bool PathSelector::agrees_with(const fabric::PublishedQp& peer) const {
  return peer.service == qp_.service() && peer.family == qp_.path().destination.family() &&
         (peer.first_psn == qp_.attributes().sq_psn || !is_reliable(qp_.service()));
}

// A breakpoint or a busy machine must not end a connection, unless timeouts are to be enforced.
bool PathSelector::peer_is_listening() {
  const fabric::PublishedQp* peer = published_peer();
  if (peer == nullptr || !agrees_with(*peer) || own_state_.enforces_timeouts || qp_.is_impaired())
    return false;
  const fabric::PeerStatePtr& state = peers_.local_peer(slot_of(qp_.peer()));
  return state && !(*state)->enforces_timeouts;
}

// Any user of this host can send packets from its address, but not in the name of a local peer that
// sends none.
bool PathSelector::expects_request_packets() {
  if (takes_any_packet()) return true;
  if (const fabric::PublishedQp* peer = published_peer()) return peer->sends_packets;
  // The last packets of an unreliable peer may outlive it.
  return route_ != Route::direct || !is_reliable(qp_.service());
}

void PathSelector::start_receiving() {
  wire_->start_receiving();
  route_ = Route::undecided;
  waiting_since_ = never;
  published_qp().sends_packets = false;
  if (has_local_peer()) {
    own_state_.error_reports[index_of(qp_.number())].requester = {};
    // Mapping its shared state now keeps its error report readable after it has exited.
    peers_.local_peer(slot_of(qp_.peer()));
  }
  refresh();
}

void PathSelector::start_sending() { wire_->start_sending(); }

void PathSelector::refresh() {
  if (!has_local_peer() && !datagrams_) return;
  fabric::PublishedQp& published = published_qp();
  published.service = qp_.service();
  published.family = qp_.path().destination.family();
  published.shard = qp_.receive_shard().index;
  published.send_offer = qp_.send_cq() != nullptr ? qp_.send_cq()->event_offer : 0;
  published.receive_offer = qp_.receive_cq() != nullptr ? qp_.receive_cq()->event_offer : 0;
  published.mtu = static_cast<uint16_t>(qp_.mtu());
  published.first_psn = qp_.attributes().rq_psn;
  published.domain = qp_.domain();
  published.responder_depth = qp_.attributes().max_dest_rd_atomic;
  // With no right to copy, a peer sends each request through the ring, where it can be checked.
  const uint32_t access =
      qp_.nic().profile.checks(core::Check::stale_memory) ? 0 : qp_.remote_rights();
  const uint32_t lost_rights = published.access.exchange(access) & ~access;
  published.peer.store(datagrams_ ? core::any_ud_qp : qp_.peer(), std::memory_order_release);
  if (lost_rights != 0) channels_.wait_for_copies({qp_.number()});
}

void PathSelector::stop() {
  wire_->stop();
  if (direct_) direct_->stop();
  wait_timer_.stop();
  if (published_qp().peer.exchange(Qpn{}) != Qpn{}) channels_.wait_for_copies({qp_.number()});
}

void PathSelector::ring_doorbell() {
  switch (route_) {
    case Route::direct: return direct_->ring_doorbell();
    case Route::wire:
      if (watches_for_silence_ && !wait_timer_.running()) wait_timer_.start(core::silence_interval);
      return wire_->ring_doorbell();
    case Route::undecided: return choose_path();
  }
}

void PathSelector::choose_path() {
  if (wire_->blocks_sends()) return wire_->ring_doorbell();
  // Local work needs no peer.
  if (qp_.sends().next() == nullptr) return;
  fabric::PeerStatePtr shared_state;
  if (has_local_peer() && !own_state_.wire_only && !qp_.is_impaired()) {
    shared_state = peers_.local_peer(slot_of(qp_.peer()));
  }
  std::shared_ptr<direct::OutboundChannel> channel;
  if (shared_state && !(*shared_state)->wire_only) {
    const fabric::PublishedQp* peer = published_peer();
    const bool may_be_late = is_reliable(qp_.service()) && !qp_.nic().profile.rules().cm_moves_qps;
    if (peer == nullptr && may_be_late) return wait_for_peer();
    // A responder depth of 0 refuses the first READ on either path.
    if (peer != nullptr && agrees_with(*peer) && peer->mtu == qp_.mtu() &&
        (peer->responder_depth == 0 || peer->responder_depth >= qp_.attributes().max_rd_atomic)) {
      channel =
          channels_.channel_to(slot_of(qp_.peer()), shared_state, qp_.send_shard(), peer->shard);
    }
  }
  if (channel) direct_.emplace(qp_, channel);
  take(channel ? Route::direct : Route::wire);
}

void PathSelector::take(Route route) {
  wait_timer_.stop();
  route_ = route;
  qp_.status().route = route_;
  published_qp().sends_packets = route_ == Route::wire;
  watches_for_silence_ = has_local_peer() && is_reliable(qp_.service()) && core::waits_long(qp_);
  ring_doorbell();
}

// On the wire, nothing else shows before a timeout that a local peer has gone.
void PathSelector::watch_for_silence() {
  if (qp_.sends().size() == 0) return;
  if (published_peer() == nullptr) qp_.nic().error_observer->on_silence(qp_);
  wait_timer_.start(core::silence_interval);
}

// The two sides reach RTR at different times. This waits as long as retries on the wire would.
void PathSelector::wait_for_peer() {
  const Time now = qp_.nic().scheduler.now();
  waiting_since_ = std::min(waiting_since_, now);
  const Duration waited = now - waiting_since_;
  const std::optional<Duration> timeout = core::rto_of(qp_);
  if (timeout && waited >= *timeout * core::tries_of(qp_))
    return qp_.sends().fail_oldest(core::Failure::retries_exceeded);
  qp_.nic().error_observer->on_silence(qp_);
  wait_timer_.start(std::clamp<Duration>(waited / 4, 50us, 10ms));
}

}  // namespace urnic::transport
