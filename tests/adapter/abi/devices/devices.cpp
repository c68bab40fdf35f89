#include "adapter/abi/devices/devices.hpp"

#include <rdma/rdma_verbs.h>

#include <fstream>

namespace urnic::test {

bool fault(const std::string& words) {
  return std::system(("\"$URNIC_TEST_COMMAND\" fault " + words).c_str()) == 0;
}

std::string read_sysfs(const std::string& path) {
  std::string line;
  std::getline(std::ifstream("/sys/class/infiniband/" + path), line);
  return line;
}

std::vector<std::string> device_names() {
  int count = 0;
  ibv_device** devices = check(ibv_get_device_list(&count), "ibv_get_device_list");
  std::vector<std::string> names;
  for (ibv_device* device : std::span(devices, count))
    names.emplace_back(ibv_get_device_name(device));
  ibv_free_device_list(devices);
  return names;
}

std::string name_of(ibv_context* context) { return ibv_get_device_name(context->device); }

Peer& TwoNodes::other_process() {
  static auto* const peer = new Peer(true);
  return *peer;
}

void TwoNodes::connect(test::Setup here, test::Setup there, const Tuning& tuning) {
  a.emplace(here);
  b.open(there);
  const QpInfo ours = a->qp_info();
  a->connect(b([](Node& node) { return node.qp_info(); }), tuning);
  b([ours, tuning](Node& node) { node.connect(ours, tuning); });
}

void TwoNodes::TearDown() {
  for (int device = 0; device < device_count; ++device)
    EXPECT_TRUE(fault("urnic" + std::to_string(device) + " restore"));
}

CmPair::CmPair(const char* listened, const char* destination, const char* source)
    : listener(passive.listen(listened)), client(active.create_id()) {
  sockaddr_storage to = socket_address(destination, port_of(listener));
  sockaddr_storage from = source != nullptr ? socket_address(source, 0) : sockaddr_storage{};
  check(rdma_resolve_addr(client, generic(from), generic(to), 2000), "rdma_resolve_addr");
  active.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  check(rdma_resolve_route(client, 2000), "rdma_resolve_route");
  active.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  check(rdma_connect(with_qp(client), nullptr), "rdma_connect");
  server = with_qp(passive.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  check(rdma_accept(server, nullptr), "rdma_accept");
  active.expect(RDMA_CM_EVENT_ESTABLISHED);
  passive.expect(RDMA_CM_EVENT_ESTABLISHED);
}

CmPair::~CmPair() {
  for (rdma_cm_id* id : {client, server, listener}) rdma_destroy_ep(id);
}

void CmPair::post_message() const {
  check(rdma_post_recvv(server, nullptr, nullptr, 0), "rdma_post_recvv");
  check(rdma_post_sendv(client, nullptr, nullptr, 0, 0), "rdma_post_sendv");
}

bool CmPair::message_arrives() const {
  ibv_wc sent{};
  ibv_wc received{};
  return eventually([&] { return ibv_poll_cq(server->recv_cq, 1, &received) == 1; }) &&
         eventually([&] { return ibv_poll_cq(client->send_cq, 1, &sent) == 1; }) &&
         received.status == IBV_WC_SUCCESS && sent.status == IBV_WC_SUCCESS;
}

}  // namespace urnic::test

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  urnic::test::TwoNodes::other_process();
  return RUN_ALL_TESTS();
}
