#include "support/cm.hpp"

#include <netdb.h>

#include <cstring>
#include <stdexcept>
#include <string>

namespace urnic::test {

sockaddr_storage socket_address(const char* host, uint16_t port) {
  addrinfo* found = nullptr;
  check(getaddrinfo(host, std::to_string(port).c_str(), nullptr, &found) == 0 ? 0 : ENOENT, host);
  sockaddr_storage address{};
  std::memcpy(&address, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

CmEvent CmChannel::expect(rdma_cm_event_type type) const {
  if (!is_readable(channel->fd, 60s))
    throw std::runtime_error(std::string("no ") + rdma_event_str(type));
  rdma_cm_event* event = nullptr;
  check(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
  CmEvent copy{*event, {}};
  const rdma_conn_param& parameters = event->param.conn;
  if (parameters.private_data_len != 0) {
    std::memcpy(copy.data.data(), parameters.private_data, parameters.private_data_len);
  }
  rdma_ack_cm_event(event);
  if (copy.event != type)
    throw std::runtime_error(std::string("unexpected ") + rdma_event_str(copy.event));
  return copy;
}

rdma_cm_id* CmChannel::create_id(rdma_port_space space) const {
  rdma_cm_id* id = nullptr;
  check(rdma_create_id(channel, &id, nullptr, space), "rdma_create_id");
  return id;
}

rdma_cm_id* CmChannel::listen(const char* host, uint16_t port, rdma_port_space space) const {
  rdma_cm_id* id = create_id(space);
  sockaddr_storage address = socket_address(host, port);
  check(rdma_bind_addr(id, generic(address)), "rdma_bind_addr");
  check(rdma_listen(id, 0), "rdma_listen");
  return id;
}

rdma_cm_id* CmChannel::resolve(const char* host, uint16_t port, rdma_port_space space) const {
  rdma_cm_id* id = create_id(space);
  sockaddr_storage address = socket_address(host, port);
  check(rdma_resolve_addr(id, nullptr, generic(address), 20'000), "rdma_resolve_addr");
  expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  check(rdma_resolve_route(id, 20'000), "rdma_resolve_route");
  expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  return id;
}

rdma_cm_id* with_qp(rdma_cm_id* id, ibv_cq* cq) {
  ibv_qp_init_attr wanted{nullptr, cq, cq, nullptr, {16, 16, 1, 1, 16}, id->qp_type, 1};
  check(rdma_create_qp(id, nullptr, &wanted), "rdma_create_qp");
  return id;
}

}  // namespace urnic::test
