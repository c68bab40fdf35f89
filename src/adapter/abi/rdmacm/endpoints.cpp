// The calls that make librdmacm look like sockets: rdma_getaddrinfo and synchronous endpoints.
#include <netdb.h>

#include "adapter/abi/rdmacm/id.hpp"

namespace urnic::rdmacm {
namespace {

constexpr int resolve_timeout_ms = 2000;

// Programs take these structures apart and free the pieces, so they come from malloc.
bool store_address(const sockaddr* from, socklen_t size, sockaddr*& to, socklen_t& stored_size) {
  if (from == nullptr || size == 0 || to != nullptr) return true;
  to = static_cast<sockaddr*>(std::malloc(size));
  if (to == nullptr) return false;
  std::memcpy(to, from, size);
  stored_size = size;
  return true;
}

// Returns 0, or the error of getaddrinfo.
int look_up(const char* node, const char* service, const rdma_addrinfo& hints,
            rdma_addrinfo& result) {
  const bool is_passive = (hints.ai_flags & RAI_PASSIVE) != 0;
  addrinfo wanted{};
  wanted.ai_flags = (is_passive ? AI_PASSIVE : 0) |
                    ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
  wanted.ai_family = hints.ai_family;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(node, service, &wanted, &found); error != 0) return error;
  result.ai_family = found->ai_family;
  const bool stored = store_address(found->ai_addr, found->ai_addrlen,
                                    is_passive ? result.ai_src_addr : result.ai_dst_addr,
                                    is_passive ? result.ai_src_len : result.ai_dst_len);
  ::freeaddrinfo(found);
  return stored ? 0 : EAI_MEMORY;
}

int prepare_endpoint(rdma_cm_id* id, const rdma_addrinfo& address, ibv_pd* pd,
                     ibv_qp_init_attr* attributes) {
  const auto type = static_cast<ibv_qp_type>(address.ai_qp_type);
  if (address.ai_qp_type != 0) id->qp_type = type;
  if (attributes != nullptr) attributes->qp_type = id->qp_type;
  if ((address.ai_flags & RAI_PASSIVE) == 0) {
    const bool resolved =
        resolve_addr(id, address.ai_src_addr, address.ai_dst_addr, resolve_timeout_ms) == 0 &&
        resolve_route(id, resolve_timeout_ms) == 0;
    return resolved && (attributes == nullptr || create_qp(id, pd, attributes) == 0) ? 0 : -1;
  }
  return id_call("rdma_create_ep", id, [&](Id& listener) {
    listener.bind(verbs::required(address.ai_src_addr, "ai_src_addr"));
    if (pd != nullptr) id->pd = pd;
    if (attributes != nullptr) listener.qp_for_requests = *attributes;
  });
}

// Moves the CONNECT_REQUEST event from the listener to the new id, which must now acknowledge it.
[[gnu::noinline]] int adopt_request(rdma_cm_id* listener, rdma_cm_id** result) {
  std::optional<ibv_qp_init_attr> attributes;
  rdma_cm_id* id = nullptr;
  const int status = id_call("rdma_get_request", listener, [&](const Id& owner) {
    Event& event = Event::require(listener->event);
    if (event.abi().event != RDMA_CM_EVENT_CONNECT_REQUEST)
      base::refuse(EINVAL, "the next event is no request");
    --std::exchange(event.owner, event.subject)->unacknowledged;
    ++event.owner->unacknowledged;
    id = event.abi().id;
    id->event = std::exchange(listener->event, nullptr);
    attributes = owner.qp_for_requests;
  });
  if (status != 0) return -1;
  if (attributes && create_qp(id, listener->pd, &*attributes) != 0) {
    const int error = errno;
    destroy_id(id);
    errno = error;
    return -1;
  }
  *result = id;
  return 0;
}

}  // namespace

int getaddrinfo(const char* node, const char* service, const rdma_addrinfo* given,
                rdma_addrinfo** list) {
  if (list == nullptr || (node == nullptr && service == nullptr && given == nullptr)) {
    return verbs::minus_one_call("rdma_getaddrinfo",
                                 [] { base::refuse(EINVAL, "there is nothing to resolve"); });
  }
  const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo{};
  auto* result = static_cast<rdma_addrinfo*>(std::calloc(1, sizeof(rdma_addrinfo)));
  if (result == nullptr) return -1;
  const bool is_datagram = hints.ai_qp_type == IBV_QPT_UD || hints.ai_port_space == RDMA_PS_UDP ||
                           hints.ai_port_space == RDMA_PS_IPOIB;
  result->ai_flags = hints.ai_flags;
  result->ai_family = hints.ai_family;
  result->ai_qp_type =
      hints.ai_qp_type != 0 ? hints.ai_qp_type : (is_datagram ? IBV_QPT_UD : IBV_QPT_RC);
  result->ai_port_space =
      hints.ai_port_space != 0 ? hints.ai_port_space : (is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP);

  int error = node != nullptr || service != nullptr ? look_up(node, service, hints, *result) : 0;
  if (error == 0 && !(store_address(hints.ai_src_addr, hints.ai_src_len, result->ai_src_addr,
                                    result->ai_src_len) &&
                      store_address(hints.ai_dst_addr, hints.ai_dst_len, result->ai_dst_addr,
                                    result->ai_dst_len))) {
    error = EAI_MEMORY;
  }
  if (error != 0) {
    freeaddrinfo(result);
  } else {
    *list = result;
  }
  return error;
}

void freeaddrinfo(rdma_addrinfo* list) {
  while (list != nullptr) {
    for (void* piece :
         std::initializer_list<void*>{list->ai_src_addr, list->ai_dst_addr, list->ai_src_canonname,
                                      list->ai_dst_canonname, list->ai_route, list->ai_connect}) {
      std::free(piece);
    }
    std::free(std::exchange(list, list->ai_next));
  }
}

int create_ep(rdma_cm_id** result, rdma_addrinfo* address, ibv_pd* pd,
              ibv_qp_init_attr* attributes) {
  if (result == nullptr || address == nullptr) {
    return verbs::minus_one_call("rdma_create_ep",
                                 [] { base::refuse(EINVAL, "id or res is null"); });
  }
  rdma_cm_id* id = nullptr;
  if (create_id(nullptr, &id, nullptr, static_cast<rdma_port_space>(address->ai_port_space)) != 0)
    return -1;
  if (prepare_endpoint(id, *address, pd, attributes) == 0) {
    *result = id;
    return 0;
  }
  const int error = errno;
  destroy_ep(id);
  errno = error;
  return -1;
}

void destroy_ep(rdma_cm_id* id) {
  destroy_qp(id);
  destroy_srq(id);
  destroy_id(id);
}

int get_request(rdma_cm_id* listener, rdma_cm_id** result) {
  const int status = waiting_call("rdma_get_request", listener, [&](const Id& id) {
    verbs::required(result, "id");
    if (!id.is_synchronous())
      base::refuse(EINVAL, "the listener has an event channel; take events from that");
  });
  return status == 0 ? adopt_request(listener, result) : -1;
}

}  // namespace urnic::rdmacm
