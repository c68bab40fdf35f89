#include "adapter/abi/rdmacm/ucma.hpp"

#include <rdma/rdma_cma_abi.h>

#include <map>
#include <mutex>

#include "adapter/abi/rdmacm/calls.hpp"
#include "adapter/abi/verbs/call.hpp"
#include "adapter/abi/verbs/kernel_structures.hpp"

namespace urnic::rdmacm::ucma {
namespace {

struct KernelId {
  rdma_cm_id* id = nullptr;
  uint64_t uid = 0;  // librdmacm's name for it. A requested id has none until it is accepted.
  uint32_t events_reported = 0;
};

struct Tables {
  std::mutex mutex;
  std::map<int, rdma_event_channel*> channels;
  std::vector<KernelId> ids;  // By handle, which is also an id's `context`.
};

// Never destroyed: the program's threads may use rsockets while it exits.
Tables& tables() {
  static auto* const instance = new Tables;
  return *instance;
}

[[gnu::noinline]] rdma_event_channel* channel_of(int descriptor) {
  const std::lock_guard lock(tables().mutex);
  const auto found = tables().channels.find(descriptor);
  return found != tables().channels.end() ? found->second : nullptr;
}

// Needs the mutex. librdmacm indexes a table by the handle, so the lowest free one is taken.
uint32_t add_id(rdma_cm_id* id, uint64_t uid) {
  std::vector<KernelId>& ids = tables().ids;
  const auto handle =
      static_cast<uint32_t>(std::ranges::find(ids, nullptr, &KernelId::id) - ids.begin());
  (handle == ids.size() ? ids.emplace_back() : ids[handle]) = {id, uid};
  id->context = pointer_at(handle);
  return handle;
}

// Returns the entry as it was before `change`. An unknown handle gives a null id, which calls
// refuse.
template <typename Change>
KernelId find_id(uint32_t handle, Change change) {
  const std::lock_guard lock(tables().mutex);
  if (handle >= tables().ids.size()) return {};
  const KernelId before = tables().ids[handle];
  change(tables().ids[handle]);
  return before;
}

rdma_cm_id* id_of(uint32_t handle) {
  return find_id(handle, [](const KernelId&) {}).id;
}

// Other releases of librdmacm have shorter or longer structures.
template <typename Command>
Command read_as(ConstBytes bytes) {
  Command command{};
  std::memcpy(&command, bytes.data(), std::min(bytes.size(), sizeof command));
  return command;
}

template <typename Command, typename Response>
int respond(const Command& command, const Response& response) {
  std::memcpy(pointer_at(command.response), &response,
              std::min<size_t>(command.out, sizeof response));
  return 0;
}

sockaddr* as_generic(sockaddr_in6& address) { return reinterpret_cast<sockaddr*>(&address); }

rdma_conn_param parameters_in(const ucma_abi_conn_param& given) {
  return {
      given.private_data, given.private_data_len, given.responder_resources, given.initiator_depth,
      given.flow_control, given.retry_count,      given.rnr_retry_count,     given.srq,
      given.qp_num};
}

int on_create(rdma_event_channel* channel, const ucma_abi_create_id& command) {
  rdma_cm_id* id = nullptr;
  if (create_id(channel, &id, nullptr, static_cast<rdma_port_space>(command.ps)) != 0) return -1;
  const std::lock_guard lock(tables().mutex);
  return respond(command, ucma_abi_create_id_resp{add_id(id, command.uid)});
}

int on_destroy(const ucma_abi_destroy_id& command) {
  if (destroy_id(id_of(command.id)) != 0) return -1;
  const KernelId last = find_id(command.id, [](KernelId& entry) { entry = {}; });
  return respond(command, ucma_abi_destroy_id_resp{last.events_reported});
}

int on_migrate(rdma_event_channel* channel, const ucma_abi_migrate_id& command) {
  if (migrate_id(id_of(command.id), channel) != 0) return -1;
  const KernelId moved = find_id(command.id, [](const KernelId&) {});
  return respond(command, ucma_abi_migrate_resp{moved.events_reported});
}

int on_query_route(const ucma_abi_query& command) {
  const rdma_cm_id* id = id_of(command.id);
  if (id == nullptr) base::refuse(ENOENT, "there is no id {}", command.id);
  const rdma_route& route = id->route;
  ucma_abi_query_route_resp response{};
  std::memcpy(&response.src_addr, &route.addr.src_storage, sizeof response.src_addr);
  std::memcpy(&response.dst_addr, &route.addr.dst_storage, sizeof response.dst_addr);
  ibv_sa_path_rec path = route.num_paths != 0 ? *route.path_rec : ibv_sa_path_rec{};
  path.sgid = route.addr.addr.ibaddr.sgid;
  path.dgid = route.addr.addr.ibaddr.dgid;
  path.pkey = route.addr.addr.ibaddr.pkey;
  verbs::copy_path_record(path, response.ib_route[0]);
  response.num_paths = static_cast<uint32_t>(route.num_paths);
  response.node_guid = id->verbs != nullptr ? ibv_get_device_guid(id->verbs->device) : 0;
  response.port_num = id->port_num;
  response.ibdev_index = UINT32_MAX;
  return respond(command, response);
}

int on_init_qp_attr(const ucma_abi_init_qp_attr& command) {
  ibv_qp_attr attributes{.qp_state = static_cast<ibv_qp_state>(command.qp_state)};
  int mask = 0;
  if (init_qp_attr(id_of(command.id), &attributes, &mask) != 0) return -1;
  ib_uverbs_qp_attr response{.qp_attr_mask = static_cast<uint32_t>(mask)};
  verbs::copy_qp_attributes(attributes, response);
  return respond(command, response);
}

// Without parameters, the active side confirms the reply.
int on_accept(const ucma_abi_accept& command) {
  if (command.conn_param.valid == 0) return establish(id_of(command.id));
  rdma_conn_param parameters = parameters_in(command.conn_param);
  return accept(find_id(command.id, [&](KernelId& entry) { entry.uid = command.uid; }).id,
                &parameters);
}

int carry_out(rdma_event_channel* channel, ConstBytes bytes) {
  switch (const uint32_t code = read_as<ucma_abi_cmd_hdr>(bytes).cmd) {
    case UCMA_CMD_CREATE_ID: return on_create(channel, read_as<ucma_abi_create_id>(bytes));
    case UCMA_CMD_DESTROY_ID: return on_destroy(read_as<ucma_abi_destroy_id>(bytes));
    case UCMA_CMD_MIGRATE_ID: return on_migrate(channel, read_as<ucma_abi_migrate_id>(bytes));
    case UCMA_CMD_QUERY_ROUTE: return on_query_route(read_as<ucma_abi_query>(bytes));
    case UCMA_CMD_INIT_QP_ATTR: return on_init_qp_attr(read_as<ucma_abi_init_qp_attr>(bytes));
    case UCMA_CMD_ACCEPT: return on_accept(read_as<ucma_abi_accept>(bytes));
    case UCMA_CMD_DISCONNECT: return disconnect(id_of(read_as<ucma_abi_disconnect>(bytes).id));
    case UCMA_CMD_BIND_IP: {
      auto command = read_as<ucma_abi_bind_ip>(bytes);
      return bind_addr(id_of(command.id), as_generic(command.addr));
    }
    case UCMA_CMD_RESOLVE_IP: {
      auto command = read_as<ucma_abi_resolve_ip>(bytes);
      return resolve_addr(id_of(command.id), as_generic(command.src_addr),
                          as_generic(command.dst_addr), static_cast<int>(command.timeout_ms));
    }
    case UCMA_CMD_RESOLVE_ROUTE:
      return resolve_route(id_of(read_as<ucma_abi_resolve_route>(bytes).id), 0);
    case UCMA_CMD_LISTEN: {
      const auto command = read_as<ucma_abi_listen>(bytes);
      return listen(id_of(command.id), static_cast<int>(command.backlog));
    }
    case UCMA_CMD_CONNECT: {
      const auto command = read_as<ucma_abi_connect>(bytes);
      rdma_conn_param parameters = parameters_in(command.conn_param);
      return connect(id_of(command.id), &parameters);
    }
    case UCMA_CMD_REJECT: {
      const auto command = read_as<ucma_abi_reject>(bytes);
      return reject(id_of(command.id), command.private_data, command.private_data_len);
    }
    case UCMA_CMD_SET_OPTION: {
      const auto command = read_as<ucma_abi_set_option>(bytes);
      return set_option(id_of(command.id), static_cast<int>(command.level),
                        static_cast<int>(command.optname), pointer_at(command.optval),
                        command.optlen);
    }
    // librdmacm tries this to learn whether AF_IB works, so the refusal needs no explanation.
    case UCMA_CMD_BIND: errno = EAFNOSUPPORT; return -1;
    default: base::refuse(EOPNOTSUPP, "rsockets has sent the unknown command {}", code);
  }
}

// Returns false for an event that Linux would drop.
bool translate(const rdma_cm_event& event, ucma_abi_event_resp& response) {
  const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
  const std::lock_guard lock(tables().mutex);
  response.id =
      is_request ? add_id(event.id, 0) : static_cast<uint32_t>(address_of(event.id->context));
  KernelId& owner = tables().ids[is_request ? address_of(event.listen_id->context) : response.id];
  if (owner.uid == 0) return false;
  ++owner.events_reported;
  response.uid = owner.uid;
  response.event = event.event;
  response.status = static_cast<uint32_t>(event.status);
  if (event.id->qp_type == IBV_QPT_UD) return true;
  const rdma_conn_param& from = event.param.conn;
  response.param.conn = {.qp_num = from.qp_num,
                         .private_data_len = from.private_data_len,
                         .srq = from.srq,
                         .responder_resources = from.responder_resources,
                         .initiator_depth = from.initiator_depth,
                         .flow_control = from.flow_control,
                         .retry_count = from.retry_count,
                         .rnr_retry_count = from.rnr_retry_count};
  if (from.private_data_len != 0)
    std::memcpy(response.param.conn.private_data, from.private_data, from.private_data_len);
  return true;
}

// The calls of `body` take the adapter's lock themselves.
template <typename Body>
[[gnu::noinline]] int without_exceptions(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    const runtime::AdapterGuard guard;
    verbs::record_refusal("rsockets");
    return -1;
  }
}

int on_get_event(rdma_event_channel* channel, const ucma_abi_get_event& command) {
  for (;;) {
    rdma_cm_event* event = nullptr;
    if (get_cm_event(channel, &event) != 0) return -1;
    ucma_abi_event_resp response{};
    const int taken = without_exceptions([&] { return translate(*event, response) ? 1 : 0; });
    ack_cm_event(event);
    if (taken != 0) return taken < 0 ? -1 : respond(command, response);
  }
}

}  // namespace

int open_device() {
  return without_exceptions([] {
    rdma_event_channel* channel = create_event_channel();
    if (channel == nullptr) return -1;
    const std::lock_guard lock(tables().mutex);
    tables().channels[channel->fd] = channel;
    return channel->fd;
  });
}

bool is_device(int descriptor) { return channel_of(descriptor) != nullptr; }

ssize_t write_command(int descriptor, const void* command, size_t size) {
  rdma_event_channel* channel = channel_of(descriptor);
  const ConstBytes bytes(static_cast<const std::byte*>(command), size);
  const int status = read_as<ucma_abi_cmd_hdr>(bytes).cmd == UCMA_CMD_GET_EVENT
                         ? on_get_event(channel, read_as<ucma_abi_get_event>(bytes))
                         : without_exceptions([&] { return carry_out(channel, bytes); });
  return status == 0 ? static_cast<ssize_t>(size) : -1;
}

int close_device(int descriptor) {
  rdma_event_channel* channel = channel_of(descriptor);
  {
    const std::lock_guard lock(tables().mutex);
    tables().channels.erase(descriptor);
  }
  destroy_event_channel(channel);
  return 0;
}

}  // namespace urnic::rdmacm::ucma
