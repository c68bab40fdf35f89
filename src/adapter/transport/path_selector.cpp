#include "adapter/transport/path_selector.hpp"

namespace urnic::transport {

PathSelector::PathSelector(core::QueuePair& qp, WireTransport& transport,
                           direct::ChannelSet& channels, fabric::Membership& membership)
    : qp_(qp),
      channels_(channels),
      membership_(membership),
      wire_(transport.create_qp_transport(qp, [this] { return peer_is_listening(); })),
      settle_timer_(qp.nic().scheduler, [this] { settle(); }) {}

bool PathSelector::has_local_peer() const {
  return qp_.service() != Service::ud && qp_.path().reach == Path::Reach::this_host;
}

fabric::PublishedQp& PathSelector::own_notice() const {
  return membership_.shared_state().qps[index_of(qp_.number())];
}

const fabric::PublishedQp* PathSelector::peer_notice() {
  if (!has_local_peer()) return nullptr;
  const direct::SharedStatePtr& shared_state = membership_.local_peer(slot_of(qp_.peer()));
  if (!shared_state) return nullptr;
  const fabric::PublishedQp& notice = (*shared_state)->qps[index_of(qp_.peer())];
  return notice.is_connected_to(qp_.number()) ? &notice : nullptr;
}

// Where the two sides disagree, the wire shows what hardware would do.
bool PathSelector::agrees_with(const fabric::PublishedQp& peer) const {
  return peer.service == qp_.service() && peer.family == qp_.path().destination.family() &&
         (peer.first_psn == qp_.attributes().sq_psn || !is_reliable(qp_.service()));
}

// A breakpoint or a busy machine must not end a connection, unless hardware's ways were asked for.
bool PathSelector::peer_is_listening() {
  const fabric::PublishedQp* peer = peer_notice();
  if (peer == nullptr || !agrees_with(*peer) || membership_.shared_state().enforces_timeouts)
    return false;
  return !membership_.latest_state(slot_of(qp_.peer()))->enforces_timeouts;
}

// Any user of this host can send packets from its address, but not in the name of a local peer that
// sends none.
bool PathSelector::expects_request_packets() {
  if (!has_local_peer() || membership_.shared_state().wire_only) return true;
  if (const fabric::PublishedQp* peer = peer_notice()) return peer->sends_packets;
  // The last packets of an unreliable peer may outlive it.
  return route_ != Route::direct || !is_reliable(qp_.service());
}

void PathSelector::start_receiving() {
  wire_->start_receiving();
  route_ = Route::unsettled;
  waiting_since_ = never;
  own_notice().sends_packets = false;
  if (has_local_peer()) {
    membership_.shared_state().error_reports[index_of(qp_.number())].requester = {};
    // Should the peer fail and exit, its noticeboard will still tell why.
    membership_.local_peer(slot_of(qp_.peer()));
  }
  refresh();
}

void PathSelector::start_sending() { wire_->start_sending(); }

void PathSelector::refresh() {
  if (!has_local_peer()) return;
  fabric::PublishedQp& notice = own_notice();
  notice.service = qp_.service();
  notice.family = qp_.path().destination.family();
  notice.mtu = qp_.mtu();
  notice.first_psn = qp_.attributes().rq_psn;
  notice.domain = qp_.domain();
  notice.responder_depth = qp_.responder_depth();
  const uint32_t access = qp_.attributes().qp_access_flags;
  const uint32_t lost_rights = notice.access.exchange(access) & ~access;
  notice.peer.store(qp_.peer(), std::memory_order_release);
  if (lost_rights != 0) channels_.wait_for_copies();
}

void PathSelector::stop() {
  wire_->stop();
  if (direct_) direct_->stop();
  settle_timer_.stop();
  if (own_notice().peer.exchange(Qpn{}) != Qpn{}) channels_.wait_for_copies();
}

void PathSelector::ring_doorbell() {
  switch (route_) {
    case Route::direct: return direct_->ring_doorbell();
    case Route::wire: return wire_->ring_doorbell();
    case Route::unsettled: return settle();
  }
}

void PathSelector::settle() {
  // Local work needs no peer.
  if (qp_.sends().next() == nullptr) return;
  direct::SharedStatePtr shared_state;
  if (has_local_peer() && !membership_.shared_state().wire_only) {
    shared_state = membership_.local_peer(slot_of(qp_.peer()));
  }
  std::shared_ptr<direct::OutboundChannel> channel;
  if (shared_state && !(*shared_state)->wire_only) {
    const fabric::PublishedQp* peer = peer_notice();
    const bool may_be_late = is_reliable(qp_.service()) && !qp_.nic().profile.rules().cm_moves_qps;
    if (peer == nullptr && may_be_late) return wait_for_peer();
    if (peer != nullptr && agrees_with(*peer) && peer->mtu == qp_.mtu() &&
        peer->responder_depth >= qp_.read_depth()) {
      channel = channels_.channel_to(slot_of(qp_.peer()), shared_state);
    }
  }
  settle_timer_.stop();
  route_ = channel ? Route::direct : Route::wire;
  qp_.status().route = route_;
  own_notice().sends_packets = route_ == Route::wire;
  if (channel) direct_.emplace(qp_, std::move(channel));
  ring_doorbell();
}

// The two sides reach RTR at different times. This waits as long as retries on the wire would.
void PathSelector::wait_for_peer() {
  const Time now = qp_.nic().scheduler.now();
  waiting_since_ = std::min(waiting_since_, now);
  const Duration waited = now - waiting_since_;
  const std::optional<Duration> timeout = core::rto_of(qp_);
  if (timeout && waited >= *timeout * (qp_.attributes().retry_cnt + 1)) {
    return qp_.sends().fail_oldest(core::Failure::retries_exceeded);
  }
  settle_timer_.start(std::clamp<Duration>(waited / 4, 50us, 10ms));
}

}  // namespace urnic::transport
