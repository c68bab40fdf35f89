// Connects and disconnects between two processes, 10,000 times in a row. Prints JSON, in which the
// heap and the descriptors are the sums of both processes.
#include <malloc.h>

#include <filesystem>
#include <iostream>

#include "support/cm.hpp"
#include "support/peer.hpp"

namespace urnic::test {
namespace {

constexpr int connections = 10'000;
constexpr uint16_t port = 7471;

struct Usage {
  size_t heap_kib;
  long descriptors;
};

Usage own_usage() {
  return {mallinfo2().uordblks / 1024,
          std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})};
}

const CmChannel& channel() {
  static const CmChannel instance;
  return instance;
}

ibv_cq* shared_cq(const rdma_cm_id* id) {
  static ibv_cq* const cq = ibv_create_cq(id->verbs, 16, nullptr, nullptr, 0);
  return cq;
}

void serve_one() {
  rdma_cm_id* id = channel().expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
  check(rdma_accept(with_qp(id, shared_cq(id)), nullptr), "rdma_accept");
  channel().expect(RDMA_CM_EVENT_ESTABLISHED);
  channel().expect(RDMA_CM_EVENT_DISCONNECTED);
  rdma_disconnect(id);
  rdma_destroy_ep(id);
}

void connect_once() {
  rdma_cm_id* id = channel().resolve("127.0.0.1", port);
  check(rdma_connect(with_qp(id, shared_cq(id)), nullptr), "rdma_connect");
  channel().expect(RDMA_CM_EVENT_ESTABLISHED);
  rdma_disconnect(id);
  channel().expect(RDMA_CM_EVENT_DISCONNECTED);
  rdma_destroy_ep(id);
}

Usage run_half(Peer& server) {
  server.start([](Node&) {
    for (int count = 0; count < connections / 2; ++count) serve_one();
  });
  for (int count = 0; count < connections / 2; ++count) connect_once();
  server.finish();
  const Usage theirs = server([](Node&) { return own_usage(); });
  const Usage ours = own_usage();
  return {theirs.heap_kib + ours.heap_kib, theirs.descriptors + ours.descriptors};
}

}  // namespace
}  // namespace urnic::test

int main() {
  using namespace urnic::test;
  Peer server(true);
  server.open({});
  server([](Node&) { channel().listen("127.0.0.1", port); });
  const auto start = std::chrono::steady_clock::now();
  const Usage half = run_half(server);
  const Usage end = run_half(server);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::cout << R"({"connections": )" << connections << R"(, "per_second": )"
            << connections / taken.count() << R"(, "heap_kib_half": )" << half.heap_kib
            << R"(, "heap_kib_end": )" << end.heap_kib << R"(, "descriptors_half": )"
            << half.descriptors << R"(, "descriptors_end": )" << end.descriptors << "}\n";
}
