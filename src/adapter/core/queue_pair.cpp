#include "adapter/core/queue_pair.hpp"

#include "adapter/core/transitions.hpp"
#include "base/error.hpp"

namespace urnic::core {
namespace {

Service service_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return Service::rc;
    case IBV_QPT_UC: return Service::uc;
    case IBV_QPT_UD: return Service::ud;
    default: return Service::xrc;
  }
}

// Leaves out each opcode that the profile may refuse, or checks in a way of its own.
uint32_t short_opcodes_of(Service service, const Profile& profile) {
  if (profile.max_msg_sz < limits::copy_bytes) return 0;
  uint32_t opcodes = 1U << IBV_WR_SEND;
  if (profile.has(Feature::send_immediate)) opcodes |= 1U << IBV_WR_SEND_WITH_IMM;
  if (service == Service::ud) return opcodes;
  opcodes |= 1U << IBV_WR_RDMA_WRITE;
  if (profile.has(Feature::immediate)) opcodes |= 1U << IBV_WR_RDMA_WRITE_WITH_IMM;
  if (service == Service::rc && profile.max_sge_rd != 0 && profile.rules().read_target_rights == 0)
    opcodes |= 1U << IBV_WR_RDMA_READ;
  return opcodes;
}

// A stand-in's requests come from its target, and not from a path of its own.
class NoTransport final : public QpTransport {
  void start_receiving() override {}
  void start_sending() override {}
  void refresh() override {}
  void ring_doorbell() override {}
  void stop() override {}
};

}  // namespace

QueuePair::QueuePair(Nic& nic, EventSink& owner, const QueuePairSetup& setup)
    : nic_(nic),
      owner_(owner),
      setup_(setup),
      service_(service_of(setup.type)),
      receives_(setup.shared_receives),
      sends_(*this, setup.capacity),
      fail_after_overrun_(nic.scheduler,
                          [this] {
                            if (state() == IBV_QPS_ERR) return;
                            raise(IBV_EVENT_QP_FATAL);
                            enter_error();
                          }),
      number_(add_to_nic()) {
  nic.assign_shard({setup.shared_receives, setup.receive_cq, setup.send_cq});
  send_shard_ = setup.send_cq != nullptr ? setup.send_cq->shard() : nic.shards.data();
  receive_shard_ = setup.receive_cq != nullptr ? setup.receive_cq->shard() : nic.shards.data();
  status_->service = service_;
  status_->send_depth = setup.capacity.max_send_wr;
  status_->receive_depth = setup.capacity.max_recv_wr;
  if (own_receives_) own_receives_->publish_size_to(status_->receives_queued);
  if (is_stand_in()) attach(std::make_unique<NoTransport>());
  reset();
}

// Nothing may fail once the QP is in the table.
Qpn QueuePair::add_to_nic() {
  if (is_stand_in()) {
    unpublished_status_ = std::make_unique<QpStatus>();
    return setup_.stands_for;
  }
  if (receives_ == nullptr && service_ != Service::xrc) {
    receives_ = &own_receives_.emplace(nic_.keys, domain(), owner_, setup_.capacity.max_recv_wr,
                                       setup_.capacity.max_recv_sge);
  }
  return nic_.add(*this);
}

QueuePair::~QueuePair() {
  if (transport_) transport_->stop();
  purge_completions();
  nic_.notify(&QueueObserver::on_destroy, *this);
  if (!is_stand_in()) nic_.remove(number_);
}

void QueuePair::modify(const ibv_qp_attr& values, int mask, const Path& path) {
  const ibv_qp_state from = state();
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? values.qp_state : from;
  if (nic_.profile.rules().cm_moves_qps && from <= IBV_QPS_INIT &&
      (to == IBV_QPS_RTR || to == IBV_QPS_RTS)) {
    base::refuse(EINVAL, "the program cannot move QP {:#x} to {}: {}\n  fix: {}", raw(number_),
                 name_of(to), row_of(Failure::needs_cm).cause, row_of(Failure::needs_cm).fix);
  }
  check_transition(type(), from, to, values, mask, setup_.port_mtu, nic_.profile);
  if ((mask & IBV_QP_AV) != 0) {
    if (from == IBV_QPS_SQD && path.destination != path_.destination) {
      base::refuse(EOPNOTSUPP, "a connected QP cannot move to another address without a RESET");
    }
    path_ = path;
  }
  copy_attributes(values, mask, attributes_);
  if ((mask & IBV_QP_RATE_LIMIT) != 0) limit_rate(values.rate_limit, 0);
  if (to == IBV_QPS_SQD && from == IBV_QPS_RTS) {
    attributes_.sq_draining = 1;
    attributes_.en_sqd_async_notify =
        (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 ? values.en_sqd_async_notify : 0;
  }
  enter(from, to);
}

void QueuePair::connect_by_cm(const RemoteQp& peer, uint8_t read_depth, uint8_t responder_depth) {
  assert(state() <= IBV_QPS_INIT);
  is_set_by_cm = true;
  path_ = peer.path;
  attributes_.port_num = 1;
  attributes_.dest_qp_num = raw(peer.qpn);
  attributes_.qp_access_flags =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  attributes_.max_rd_atomic = read_depth;
  attributes_.max_dest_rd_atomic = responder_depth;
  enter(IBV_QPS_INIT, IBV_QPS_RTR);
  enter(IBV_QPS_RTR, IBV_QPS_RTS);
}

void QueuePair::imitate(const ibv_qp_attr& values, const Path& path) {
  assert(is_stand_in());
  attributes_ = values;
  path_ = path;
  set_state(values.qp_state);
}

void QueuePair::on_first_arrival() {
  has_received_ = true;
  update_short_path();
  if (state() == IBV_QPS_RTR) raise(IBV_EVENT_COMM_EST);
  transport_->on_first_request();
}

void QueuePair::fail_connection(const ConnectionError& error) {
  nic_.error_observer->on_connection_error(*this, error);
  if (error.failure != Failure::stream_ended) raise(event_for(error.failure));
  enter_error();
}

void QueuePair::enter(ibv_qp_state from, ibv_qp_state to) {
  if (from != IBV_QPS_ERR || to != from) stopped_by_program_ = to == IBV_QPS_ERR;
  if (to == IBV_QPS_ERR) return enter_error();
  if (to == IBV_QPS_RESET) {
    transport_->stop();
    purge_completions();
    return reset();
  }
  set_state(to);
  if (to == IBV_QPS_INIT) return;
  if (to == IBV_QPS_RTR) return transport_->start_receiving();
  if (from == IBV_QPS_RTR) transport_->start_sending();
  transport_->refresh();
  if (to == IBV_QPS_SQD) return check_drained();
  attributes_.sq_draining = 0;
  if (sends_.has_unsent()) transport_->ring_doorbell();
}

void QueuePair::purge_completions() const {
  if (send_cq() != nullptr) send_cq()->purge(raw(number_));
  if (receive_cq() != nullptr && receive_cq() != send_cq()) receive_cq()->purge(raw(number_));
}

void QueuePair::reset() {
  sends_.clear();
  status_->sends_queued = 0;
  responder_.clear();
  if (own_receives_) own_receives_->clear();
  fail_after_overrun_.cancel();
  has_received_ = service_ == Service::ud;
  attributes_ = {};
  attributes_.cap = setup_.capacity;
  attributes_.path_mtu = setup_.port_mtu;
  rate_limit_ = {};
  has_stale_address_ = false;
  status_->route = Route::undecided;
  set_state(IBV_QPS_RESET);
}

void QueuePair::set_state(ibv_qp_state state) {
  attributes_.qp_state = state;
  update_short_path();
  nic_.notify(&QueueObserver::on_state_change, *this);
  status_->state = static_cast<uint8_t>(state);
  status_->peer = peer();
  status_->peer_address = path_.destination;
  status_->mtu = mtu();
  status_->send_psn = attributes_.sq_psn;
  status_->receive_psn = attributes_.rq_psn;
  status_->read_depth = attributes_.max_rd_atomic;
  status_->responder_depth = attributes_.max_dest_rd_atomic;
}

void QueuePair::update_short_path() {
  const bool is_plain = nic_.has_short_path && service_ != Service::xrc && !matches_tags();
  const bool may_send =
      is_plain && state() == IBV_QPS_RTS && !rate_limit_.limits() && !is_impaired();
  short_opcodes_ = may_send ? short_opcodes_of(service_, nic_.profile) : 0;
  if (attributes_.max_rd_atomic == 0) short_opcodes_ &= ~(1U << IBV_WR_RDMA_READ);
  remote_rights_ = attributes_.qp_access_flags;
  if (attributes_.max_dest_rd_atomic == 0) remote_rights_ &= IBV_ACCESS_REMOTE_WRITE;
  const bool is_ud = service_ == Service::ud;
  serves_short_ = is_plain && accepts_requests() && has_received_ &&
                  (own_receives_ || receives_->shard() == receive_shard_);
  const bool may_serve = serves_short_ && (is_ud || path_.reach == Path::Reach::this_host);
  short_peer_ = may_serve ? short_peer_of(is_ud ? any_ud_qp : peer(), receive_shard_->index) : 0;
  const bool may_post = nic_.has_short_path && own_receives_ && own_receives_->max_sges() != 0 &&
                        state() != IBV_QPS_RESET && state() != IBV_QPS_ERR;
  short_receives_ = may_post ? &*own_receives_ : nullptr;
}

void QueuePair::limit_rate(uint32_t kbps, uint32_t burst_bytes) {
  attributes_.rate_limit = kbps;
  rate_limit_ = Rate::of(1000.0 * kbps, 1ms);
  if (burst_bytes != 0) rate_limit_.burst_bytes = burst_bytes;
  update_short_path();
  if (state() == IBV_QPS_RTS && sends_.has_unsent()) transport_->ring_doorbell();
}

void QueuePair::post_receive(uint64_t wr_id, std::span<const ibv_sge> sges) {
  if (!own_receives_) base::refuse(EINVAL, "this QP takes its receives from an SRQ");
  if (state() == IBV_QPS_RESET)
    base::refuse(EINVAL, "QP {:#x} is in RESET, and takes receives only from INIT on",
                 raw(number_));
  own_receives_->post(wr_id, sges);
  nic_.notify(&QueueObserver::on_receive_posted, *this, wr_id);
  if (state() == IBV_QPS_ERR) responder_.flush();
}

void QueuePair::on_overrun(const CompletionQueue& cq) {
  nic_.error_observer->on_overrun(*this, cq.capacity());
  // The caller is in the middle of a request, so the QP fails a moment later.
  fail_after_overrun_.schedule();
}

void QueuePair::check_drained() {
  if (attributes_.sq_draining == 0 || !sends_.drained()) return;
  attributes_.sq_draining = 0;
  if (attributes_.en_sqd_async_notify != 0) raise(IBV_EVENT_SQ_DRAINED);
}

void QueuePair::enter_error() {
  if (state() == IBV_QPS_ERR) return;
  set_state(IBV_QPS_ERR);
  transport_->stop();
  sends_.flush();
  responder_.flush();
  assert(sends_.size() == 0 && (!own_receives_ || own_receives_->size() == 0));
  if (setup_.shared_receives != nullptr) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

void QueuePair::enter_send_error() {
  if (is_reliable(service_)) return enter_error();
  set_state(IBV_QPS_SQE);
  sends_.flush();
}

}  // namespace urnic::core
