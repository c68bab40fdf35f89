// rdma-core's own librdmacm, which rsockets runs in, calls these.
#include "adapter/abi/verbs/kernel_structures.hpp"

#include "adapter/abi/verbs/call.hpp"

using namespace urnic::verbs;

URNIC_EXPORT void ibv_copy_ah_attr_from_kern(ibv_ah_attr* to, ib_uverbs_ah_attr* from) {
  copy_address_vector(*from, *to);
}

// The state stays the one that the caller has asked about.
URNIC_EXPORT void ibv_copy_qp_attr_from_kern(ibv_qp_attr* to, ib_uverbs_qp_attr* from) {
  const ibv_qp_state state = to->qp_state;
  copy_qp_attributes(*from, *to);
  to->qp_state = state;
  to->cap = {from->max_send_wr, from->max_recv_wr, from->max_send_sge, from->max_recv_sge,
             from->max_inline_data};
}

URNIC_EXPORT void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* to, ib_user_path_rec* from) {
  copy_path_record(*from, *to);
}

URNIC_EXPORT void ibv_copy_path_rec_to_kern(ib_user_path_rec* to, ibv_sa_path_rec* from) {
  copy_path_record(*from, *to);
}
