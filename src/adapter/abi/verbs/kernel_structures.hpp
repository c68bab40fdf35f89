// Converts between the structures of verbs and those of Linux's ABI, whose fields have the same
// names.
#pragma once

#include <infiniband/sa.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>

#include <cstring>

namespace urnic::verbs {

#define URNIC_COPY(field) to.field = static_cast<decltype(to.field)>(from.field)
#define URNIC_COPY_GID(field) std::memcpy(&to.field, &from.field, sizeof to.field)

// clang-format off
template <typename From, typename To>
void copy_address_vector(const From& from, To& to) {
  URNIC_COPY_GID(grh.dgid); URNIC_COPY(grh.flow_label); URNIC_COPY(grh.sgid_index);
  URNIC_COPY(grh.hop_limit); URNIC_COPY(grh.traffic_class); URNIC_COPY(dlid); URNIC_COPY(sl);
  URNIC_COPY(src_path_bits); URNIC_COPY(static_rate); URNIC_COPY(is_global); URNIC_COPY(port_num);
}

// The capacities are left out, since the two structures nest them differently.
template <typename From, typename To>
void copy_qp_attributes(const From& from, To& to) {
  URNIC_COPY(qp_state); URNIC_COPY(cur_qp_state); URNIC_COPY(path_mtu); URNIC_COPY(path_mig_state);
  URNIC_COPY(qkey); URNIC_COPY(rq_psn); URNIC_COPY(sq_psn); URNIC_COPY(dest_qp_num);
  URNIC_COPY(qp_access_flags); URNIC_COPY(pkey_index); URNIC_COPY(alt_pkey_index);
  URNIC_COPY(en_sqd_async_notify); URNIC_COPY(sq_draining); URNIC_COPY(max_rd_atomic);
  URNIC_COPY(max_dest_rd_atomic); URNIC_COPY(min_rnr_timer); URNIC_COPY(port_num);
  URNIC_COPY(timeout); URNIC_COPY(retry_cnt); URNIC_COPY(rnr_retry); URNIC_COPY(alt_port_num);
  URNIC_COPY(alt_timeout);
  copy_address_vector(from.ah_attr, to.ah_attr);
  copy_address_vector(from.alt_ah_attr, to.alt_ah_attr);
}

template <typename From, typename To>
void copy_path_record(const From& from, To& to) {
  URNIC_COPY_GID(dgid); URNIC_COPY_GID(sgid); URNIC_COPY(dlid); URNIC_COPY(slid);
  URNIC_COPY(raw_traffic); URNIC_COPY(flow_label); URNIC_COPY(reversible); URNIC_COPY(mtu);
  URNIC_COPY(pkey); URNIC_COPY(hop_limit); URNIC_COPY(traffic_class); URNIC_COPY(numb_path);
  URNIC_COPY(sl); URNIC_COPY(mtu_selector); URNIC_COPY(rate_selector); URNIC_COPY(rate);
  URNIC_COPY(packet_life_time_selector); URNIC_COPY(packet_life_time); URNIC_COPY(preference);
}
// clang-format on

#undef URNIC_COPY
#undef URNIC_COPY_GID

}  // namespace urnic::verbs
