#include "adapter/diagnostics/faults/targets.hpp"

#include "adapter/core/names.hpp"
#include "base/parse.hpp"
#include "base/text.hpp"
#include "protocol/opcode.hpp"

namespace urnic::faults {
namespace {

// The calls that report failure, and that wait for no event.
constexpr std::string_view functions =
    "ibv_get_device_list ibv_open_device ibv_close_device ibv_query_device ibv_query_device_ex "
    "ibv_query_port ibv_query_gid ibv_query_gid_ex ibv_query_gid_table ibv_query_pkey "
    "ibv_alloc_pd ibv_dealloc_pd ibv_alloc_td ibv_alloc_parent_domain ibv_open_xrcd ibv_close_xrcd "
    "ibv_reg_mr ibv_reg_mr_iova ibv_rereg_mr ibv_dereg_mr ibv_advise_mr ibv_alloc_null_mr "
    "ibv_alloc_mw ibv_dealloc_mw ibv_bind_mw ibv_alloc_dm ibv_free_dm ibv_reg_dm_mr "
    "ibv_create_comp_channel ibv_destroy_comp_channel ibv_create_cq ibv_create_cq_ex ibv_resize_cq "
    "ibv_modify_cq ibv_destroy_cq ibv_req_notify_cq ibv_poll_cq ibv_start_poll "
    "ibv_create_srq ibv_create_srq_ex ibv_modify_srq ibv_query_srq ibv_destroy_srq "
    "ibv_create_qp ibv_create_qp_ex ibv_open_qp ibv_modify_qp ibv_modify_qp_rate_limit "
    "ibv_query_qp ibv_destroy_qp ibv_attach_mcast ibv_detach_mcast "
    "ibv_create_ah ibv_create_ah_from_wc ibv_destroy_ah "
    "ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm ibv_reg_dmabuf_mr "
    "ibv_post_srq_ops "
    "ibv_post_send ibv_post_recv ibv_post_srq_recv ibv_wr_complete "
    "rdma_get_devices rdma_create_event_channel rdma_create_id rdma_destroy_id rdma_migrate_id "
    "rdma_set_option rdma_bind_addr rdma_resolve_addr rdma_resolve_route rdma_listen rdma_connect "
    "rdma_accept rdma_reject rdma_establish rdma_disconnect rdma_create_qp rdma_create_qp_ex "
    "rdma_init_qp_attr rdma_join_multicast rdma_leave_multicast";

template <typename Value>
using Names = std::vector<std::pair<std::string, Value>>;

// The typed name may lack `prefix`.
template <typename Value>
Value find(const Names<Value>& names, std::string_view kind, std::string_view typed,
           const std::string& prefix = "") {
  const std::string word = base::keyword_of(typed);
  std::vector<std::string> known;
  for (const auto& [name, value] : names) {
    if (base::keyword_of(name) == word || base::keyword_of(name) == prefix + word) return value;
    known.push_back(name);
  }
  base::refuse_unknown(kind, typed, known);
}

}  // namespace

uint8_t opcode_named(std::string_view name) {
  constexpr std::array<std::string_view, 4> services{"rc_", "uc_", "ud_", "xrc_"};
  Names<uint8_t> opcodes;
  for (unsigned code = 0; code <= UINT8_MAX; ++code) {
    const protocol::Opcode& opcode = protocol::opcode_of(static_cast<uint8_t>(code));
    if (opcode.role == protocol::Role::undefined) continue;
    const std::string_view service =
        &opcode == &protocol::cnp_opcode() ? "" : services[raw(opcode.service)];
    opcodes.emplace_back(std::string(service) + base::keyword_of(opcode.name), opcode.code);
  }
  return find(opcodes, "opcode", name, "rc_");
}

std::string function_named(std::string_view name) {
  Names<std::string_view> calls;
  for (const std::string_view function : base::split(functions, " "))
    calls.emplace_back(function, function);
  return std::string(find(calls, "call that can fail named", name, "ibv_"));
}

ibv_wc_status status_named(std::string_view name) {
  Names<ibv_wc_status> statuses;
  for (size_t number = 1; number < core::status_names.size(); ++number) {
    const auto status = static_cast<ibv_wc_status>(number);
    if (base::trimmed(name) == std::to_string(number)) return status;
    statuses.emplace_back(base::format("IBV_WC_{}", core::status_names[number]), status);
  }
  return find(statuses, "failed status", name, "ibv_wc_");
}

int error_named(std::string_view name) {
  Names<int> errors;
#define URNIC_ADD(error) errors.emplace_back(#error, error);
  // clang-format off
  URNIC_ADD(EACCES) URNIC_ADD(EADDRINUSE) URNIC_ADD(EADDRNOTAVAIL) URNIC_ADD(EAGAIN) URNIC_ADD(EBUSY)
  URNIC_ADD(ECONNREFUSED) URNIC_ADD(EFAULT) URNIC_ADD(EHOSTUNREACH) URNIC_ADD(EINTR) URNIC_ADD(EINVAL)
  URNIC_ADD(EIO) URNIC_ADD(EMFILE) URNIC_ADD(ENETUNREACH) URNIC_ADD(ENODEV) URNIC_ADD(ENOENT)
  URNIC_ADD(ENOMEM) URNIC_ADD(ENOSPC) URNIC_ADD(ENOSYS) URNIC_ADD(EOPNOTSUPP) URNIC_ADD(EPERM)
  URNIC_ADD(ETIMEDOUT)
  // clang-format on
#undef URNIC_ADD
                      return find(errors, "error", name);
}

}  // namespace urnic::faults
