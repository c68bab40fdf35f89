// The QPs, SRQs and CQs that librdmacm creates for an id. These are made of public verbs.
#include "adapter/abi/rdmacm/id.hpp"

namespace urnic::rdmacm {
namespace {

// Sets a null `wanted` to the id's own CQ, which is created with a channel on first use.
bool provide_cq(rdma_cm_id* id, uint32_t entries, ibv_cq*& wanted, ibv_cq*& cq,
                ibv_comp_channel*& channel) {
  if (wanted == nullptr) wanted = cq;
  if (wanted != nullptr) return true;
  channel = ibv_create_comp_channel(id->verbs);
  if (channel == nullptr) return false;
  const auto size = static_cast<int>(std::clamp(entries, 1U, core::limits::completions));
  wanted = cq = ibv_create_cq(id->verbs, size, id, channel, 0);
  return cq != nullptr;
}

void drop_cq(ibv_cq*& cq, ibv_comp_channel*& channel) {
  const int earlier_errno = errno;
  if (cq != nullptr) ibv_destroy_cq(std::exchange(cq, nullptr));
  if (channel != nullptr) ibv_destroy_comp_channel(std::exchange(channel, nullptr));
  errno = earlier_errno;
}

void drop_unused_cqs(rdma_cm_id* id) {
  if (id->qp != nullptr) return;
  drop_cq(id->send_cq, id->send_cq_channel);
  if (id->srq == nullptr || id->qp_type != IBV_QPT_XRC_RECV)
    drop_cq(id->recv_cq, id->recv_cq_channel);
}

// Falls back on the XRC domain that all the ids of a device share.
int choose_xrcd(const char* function, rdma_cm_id* handle, bool is_given, ibv_xrcd*& xrcd) {
  return id_call(function, handle, [&](const Id& id) {
    if (!is_given || xrcd == nullptr) xrcd = id.device().default_xrcd();
  });
}

// Checks the id, and falls back on its own protection domain.
int choose_pd(const char* function, rdma_cm_id* handle, bool is_given, ibv_pd*& pd) {
  return id_call(function, handle, [&](const Id& id) {
    if (id.abi().verbs == nullptr) base::refuse(EINVAL, "the id is not yet bound to an address");
    if (!is_given || pd == nullptr) pd = id.abi().pd;
    verbs::part<verbs::Pd>(verbs::Context::of(id.abi().verbs), pd);
  });
}

int refuse_null(const char* function) {
  return verbs::minus_one_call(function, [] { base::refuse(EINVAL, "the attributes are null"); });
}

}  // namespace

int create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* wanted) {
  constexpr const char* function = "rdma_create_qp";
  if (wanted == nullptr) return refuse_null(function);
  if (choose_pd(function, id, (wanted->comp_mask & IBV_QP_INIT_ATTR_PD) != 0, wanted->pd) != 0)
    return -1;
  wanted->comp_mask |= IBV_QP_INIT_ATTR_PD;
  const auto check = [&](const Id& owner) {
    if (id->qp != nullptr) base::refuse(EINVAL, "the id has a QP already");
    if (owner.is_datagram() != (wanted->qp_type == IBV_QPT_UD)) {
      base::refuse(EINVAL, "qp_type does not suit the id's port space");
    }
  };
  if (id_call(function, id, check) != 0) return -1;

  const bool is_target = wanted->qp_type == IBV_QPT_XRC_RECV;
  const bool receives = !is_target && wanted->qp_type != IBV_QPT_XRC_SEND;
  if (is_target) {
    const bool is_given = (wanted->comp_mask & IBV_QP_INIT_ATTR_XRCD) != 0;
    if (choose_xrcd(function, id, is_given, wanted->xrcd) != 0) return -1;
    wanted->comp_mask |= IBV_QP_INIT_ATTR_XRCD;
  }
  if (wanted->srq == nullptr && receives) wanted->srq = id->srq;
  ibv_qp_init_attr_ex full = *wanted;
  if ((is_target ||
       provide_cq(id, full.cap.max_send_wr, full.send_cq, id->send_cq, id->send_cq_channel)) &&
      (!receives ||
       provide_cq(id, full.cap.max_recv_wr, full.recv_cq, id->recv_cq, id->recv_cq_channel))) {
    ibv_qp* qp = ibv_create_qp_ex(id->verbs, &full);
    const auto adopt = [&](const Id& owner) {
      id->qp = qp;
      id->pd = full.pd;
      id->qp_type = qp->qp_type;
      owner.is_datagram() ? owner.connect_qp() : owner.move_qp(IBV_QPS_INIT);
    };
    if (qp != nullptr && id_call(function, id, adopt) == 0) {
      *wanted = full;
      return 0;
    }
  }
  drop_unused_cqs(id);
  return -1;
}

int create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes) {
  if (attributes == nullptr) return refuse_null("rdma_create_qp");
  ibv_qp_init_attr_ex wanted = verbs::extend(*attributes, pd);
  if (create_qp_ex(id, &wanted) != 0) return -1;
  std::memcpy(attributes, &wanted, offsetof(ibv_qp_init_attr_ex, comp_mask));
  return 0;
}

void destroy_qp(rdma_cm_id* id) {
  ibv_qp* qp = nullptr;
  const auto detach_qp = [&](const Id& owner) {
    owner.detach_from_groups();
    qp = std::exchange(id->qp, nullptr);
  };
  if (id_call("rdma_destroy_qp", id, detach_qp) != 0) return;
  if (qp != nullptr) ibv_destroy_qp(qp);
  drop_unused_cqs(id);
}

int create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* wanted) {
  constexpr const char* function = "rdma_create_srq";
  if (wanted == nullptr) return refuse_null(function);
  if (choose_pd(function, id, (wanted->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0, wanted->pd) != 0)
    return -1;
  wanted->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
  if ((wanted->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && wanted->srq_type == IBV_SRQT_XRC) {
    if ((wanted->comp_mask & IBV_SRQ_INIT_ATTR_CQ) == 0) wanted->cq = nullptr;
    const bool is_given = (wanted->comp_mask & IBV_SRQ_INIT_ATTR_XRCD) != 0;
    if (choose_xrcd(function, id, is_given, wanted->xrcd) != 0 ||
        !provide_cq(id, wanted->attr.max_wr, wanted->cq, id->recv_cq, id->recv_cq_channel)) {
      return -1;
    }
    wanted->comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
  }
  ibv_srq* srq = ibv_create_srq_ex(id->verbs, wanted);
  if (srq == nullptr) return -1;
  id->srq = srq;
  id->pd = srq->pd;
  return 0;
}

int create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attributes) {
  if (attributes == nullptr) return refuse_null("rdma_create_srq");
  ibv_srq_init_attr_ex wanted = verbs::extend(*attributes, pd);
  if (id != nullptr && id->qp_type == IBV_QPT_XRC_RECV) {
    wanted.comp_mask |= IBV_SRQ_INIT_ATTR_TYPE;
    wanted.srq_type = IBV_SRQT_XRC;
  }
  if (create_srq_ex(id, &wanted) != 0) return -1;
  attributes->attr = wanted.attr;
  return 0;
}

void destroy_srq(rdma_cm_id* id) {
  if (id == nullptr || id->srq == nullptr) return;
  ibv_destroy_srq(std::exchange(id->srq, nullptr));
  drop_unused_cqs(id);
}

}  // namespace urnic::rdmacm
