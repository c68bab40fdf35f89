// librdmacm's functions. They live in the main library with all other state, and librdmacm.so.1
// forwards to them through one table.
#pragma once

#include <rdma/rdma_cma.h>

// X(result, name without rdma_, parameters, arguments)
// clang-format off
#define URNIC_RDMACM_CALLS(X) \
  X(ibv_context**, get_devices, (int* count), (count)) \
  X(void, free_devices, (ibv_context** list), (list)) \
  X(rdma_event_channel*, create_event_channel, (), ()) \
  X(void, destroy_event_channel, (rdma_event_channel* channel), (channel)) \
  X(int, get_cm_event, (rdma_event_channel* channel, rdma_cm_event** event), (channel, event)) \
  X(int, ack_cm_event, (rdma_cm_event* event), (event)) \
  X(const char*, event_str, (rdma_cm_event_type type), (type)) \
  X(int, create_id, (rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space), (channel, id, context, space)) \
  X(int, destroy_id, (rdma_cm_id* id), (id)) \
  X(int, migrate_id, (rdma_cm_id* id, rdma_event_channel* channel), (id, channel)) \
  X(int, set_option, (rdma_cm_id* id, int level, int name, void* value, size_t size), (id, level, name, value, size)) \
  X(int, bind_addr, (rdma_cm_id* id, sockaddr* address), (id, address)) \
  X(int, resolve_addr, (rdma_cm_id* id, sockaddr* source, sockaddr* destination, int timeout_ms), (id, source, destination, timeout_ms)) \
  X(int, resolve_route, (rdma_cm_id* id, int timeout_ms), (id, timeout_ms)) \
  X(__be16, get_src_port, (rdma_cm_id* id), (id)) \
  X(__be16, get_dst_port, (rdma_cm_id* id), (id)) \
  X(int, listen, (rdma_cm_id* id, int backlog), (id, backlog)) \
  X(int, connect, (rdma_cm_id* id, rdma_conn_param* parameters), (id, parameters)) \
  X(int, accept, (rdma_cm_id* id, rdma_conn_param* parameters), (id, parameters)) \
  X(int, reject, (rdma_cm_id* id, const void* data, uint8_t size), (id, data, size)) \
  X(int, reject_ece, (rdma_cm_id* id, const void* data, uint8_t size), (id, data, size)) \
  X(int, set_local_ece, (rdma_cm_id* id, ibv_ece* ece), (id, ece)) \
  X(int, get_remote_ece, (rdma_cm_id* id, ibv_ece* ece), (id, ece)) \
  X(int, establish, (rdma_cm_id* id), (id)) \
  X(int, notify, (rdma_cm_id* id, ibv_event_type event), (id, event)) \
  X(int, disconnect, (rdma_cm_id* id), (id)) \
  X(int, init_qp_attr, (rdma_cm_id* id, ibv_qp_attr* attributes, int* mask), (id, attributes, mask)) \
  X(int, create_qp, (rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* attributes), (id, pd, attributes)) \
  X(int, create_qp_ex, (rdma_cm_id* id, ibv_qp_init_attr_ex* attributes), (id, attributes)) \
  X(void, destroy_qp, (rdma_cm_id* id), (id)) \
  X(int, create_srq, (rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attributes), (id, pd, attributes)) \
  X(int, create_srq_ex, (rdma_cm_id* id, ibv_srq_init_attr_ex* attributes), (id, attributes)) \
  X(void, destroy_srq, (rdma_cm_id* id), (id)) \
  X(int, join_multicast, (rdma_cm_id* id, sockaddr* group, void* context), (id, group, context)) \
  X(int, join_multicast_ex, (rdma_cm_id* id, rdma_cm_join_mc_attr_ex* attributes, void* context), (id, attributes, context)) \
  X(int, leave_multicast, (rdma_cm_id* id, sockaddr* group), (id, group)) \
  X(int, getaddrinfo, (const char* node, const char* service, const rdma_addrinfo* hints, rdma_addrinfo** result), (node, service, hints, result)) \
  X(void, freeaddrinfo, (rdma_addrinfo* list), (list)) \
  X(int, create_ep, (rdma_cm_id** id, rdma_addrinfo* address, ibv_pd* pd, ibv_qp_init_attr* attributes), (id, address, pd, attributes)) \
  X(void, destroy_ep, (rdma_cm_id* id), (id)) \
  X(int, get_request, (rdma_cm_id* listener, rdma_cm_id** id), (listener, id))
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses)
namespace urnic::rdmacm {

#define URNIC_DECLARE(result, name, parameters, arguments) result name parameters;
URNIC_RDMACM_CALLS(URNIC_DECLARE)
#undef URNIC_DECLARE

// A function of rdma-core's rsockets, which this loads. If it cannot, it sets errno and gives null.
void* find_rsocket_function(const char* name);
bool has_loaded_rsockets();

struct Calls {
#define URNIC_POINTER(result, name, parameters, arguments) result(*name) parameters;
  URNIC_RDMACM_CALLS(URNIC_POINTER)
#undef URNIC_POINTER
  int (*unsupported)(const char* function, const char* reason);
  void* (*find_rsocket_function)(const char* name);
  bool (*has_loaded_rsockets)();
};

}  // namespace urnic::rdmacm
// NOLINTEND(bugprone-macro-parentheses)

extern "C" __attribute__((visibility("default"))) const urnic::rdmacm::Calls urnic_rdmacm_calls;
