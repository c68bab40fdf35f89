#include "support/cm_link.hpp"

#include <arpa/inet.h>

#include <utility>

namespace urnic::test {
namespace {

rdma_conn_param parameters_for(const ibv_qp* qp, uint8_t read_depth) {
  return {.responder_resources = read_depth, .initiator_depth = read_depth, .qp_num = qp->qp_num};
}

std::string text_of(const ibv_gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool is_ipv4 = gid.raw[10] == 0xff && gid.global.subnet_prefix == 0;
  return inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &gid.raw[is_ipv4 ? 12 : 0], text.data(),
                   text.size());
}

}  // namespace

CmLink::~CmLink() {
  for (const Connection& connection : connections_) rdma_destroy_id(connection.id);
  rdma_destroy_id(listener_);
}

void CmLink::connect(ibv_qp* qp, const ibv_gid& gid, uint16_t port, uint8_t read_depth) {
  auto events = std::make_unique<CmChannel>();
  rdma_cm_id* id = events->resolve(text_of(gid).c_str(), port);
  connections_.push_back({std::move(events), id});
  rdma_conn_param parameters = parameters_for(qp, read_depth);
  check(rdma_connect(id, &parameters), "rdma_connect");
  is_connecting_ = true;
}

void CmLink::finish_connect() {
  if (!is_connecting_) return;
  is_connecting_ = false;
  events().expect(RDMA_CM_EVENT_ESTABLISHED);
}

void CmLink::accept(ibv_qp* qp, uint8_t read_depth) {
  rdma_cm_id* id = listening_.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
  auto events = std::make_unique<CmChannel>();
  check(rdma_migrate_id(id, events->channel), "rdma_migrate_id");
  rdma_conn_param parameters = parameters_for(qp, read_depth);
  check(rdma_accept(id, &parameters), "rdma_accept");
  events->expect(RDMA_CM_EVENT_ESTABLISHED);
  // This side's own connect may still be pending, and must stay the latest connection.
  connections_.insert(connections_.end() - (is_connecting_ ? 1 : 0), {std::move(events), id});
}

}  // namespace urnic::test
