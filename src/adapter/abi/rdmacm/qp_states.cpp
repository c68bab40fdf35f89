// The attributes that take an id's QP through its states, as Linux chooses them.
#include "adapter/abi/rdmacm/id.hpp"

namespace urnic::rdmacm {

int Id::qp_attributes(ibv_qp_attr& attributes) const {
  if (abi().verbs == nullptr) base::refuse(EINVAL, "the id is not yet bound to an address");
  const ibv_qp_state state = attributes.qp_state;
  const bool is_reliable = abi().qp_type != IBV_QPT_UC;
  // On iWARP, a program that manages its own QP still modifies it, and gets an empty mask.
  const bool cm_moves_qps = adapter().profile().rules().cm_moves_qps;
  if (cm_moves_qps && stage_ >= Stage::established) return 0;
  if (state == IBV_QPS_INIT) {
    attributes.pkey_index = 0;
    attributes.port_num = 1;
    attributes.qkey = RDMA_UDP_QKEY;
    // Remote access is granted only once there is a connection.
    constexpr unsigned served = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    attributes.qp_access_flags =
        connection_ == nullptr
            ? 0
            : IBV_ACCESS_REMOTE_WRITE | (params_.responder_resources != 0 ? served : 0);
    return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
           (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  }
  if (state != IBV_QPS_RTR && state != IBV_QPS_RTS)
    base::refuse(EINVAL, "qp_state must be INIT, RTR or RTS");
  if (is_datagram()) return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
  if (cm_moves_qps) return 0;
  if (connection_ == nullptr || !connection_->knows_peer()) {
    base::refuse(EINVAL, "the peer's QP is not known before its request or its reply");
  }

  if (state == IBV_QPS_RTR) {
    attributes.ah_attr = address_vector(peer_gid_);
    attributes.path_mtu = params_.mtu;
    attributes.dest_qp_num = raw(params_.remote_qpn);
    attributes.rq_psn = params_.receive_psn;
    attributes.max_dest_rd_atomic = params_.responder_resources;
    attributes.min_rnr_timer = 0;
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (is_reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
  }
  attributes.sq_psn = params_.send_psn;
  attributes.timeout = params_.ack_timeout;
  attributes.retry_cnt = params_.retry_count;
  attributes.rnr_retry = params_.rnr_retry_count;
  attributes.max_rd_atomic = params_.initiator_depth;
  return IBV_QP_STATE | IBV_QP_SQ_PSN |
         (is_reliable
              ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC
              : 0);
}

void Id::move_qp(ibv_qp_state state) const {
  if (qp() == nullptr) return;
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  const int mask = state == IBV_QPS_ERR ? IBV_QP_STATE : qp_attributes(attributes);
  qp()->qp().is_set_by_cm = true;
  qp()->modify(attributes, mask);
}

void Id::connect_qp() const {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) move_qp(state);
}

int init_qp_attr(rdma_cm_id* handle, ibv_qp_attr* attributes, int* mask) {
  return id_call("rdma_init_qp_attr", handle, [&](Id& id) {
    ibv_qp_attr filled{};
    filled.qp_state = verbs::required(attributes, "qp_attr").qp_state;
    verbs::required(mask, "qp_attr_mask") = id.qp_attributes(filled);
    verbs::copy_out(filled, attributes, offsetof(ibv_qp_attr, rate_limit));
  });
}

}  // namespace urnic::rdmacm
