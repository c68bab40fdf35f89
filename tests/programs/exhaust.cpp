// Uses the adapter while a resource is exhausted, and checks that it gets errors and then
// recovers.
//
//   exhaust descriptors|memory|shared-memory
#include <fcntl.h>
#include <sys/resource.h>

#include <fstream>
#include <iostream>
#include <thread>

#include "support/cm.hpp"
#include "support/peer.hpp"

namespace urnic::test {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// Sets a soft limit for as long as it lives.
class Limit {
 public:
  Limit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource, &before_);
    const rlimit lowered{value, before_.rlim_max};
    check(setrlimit(resource, &lowered), "setrlimit");
  }
  Limit(const Limit&) = delete;
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

// Raises the limit step by step until a whole set-up works. Each try before must fail cleanly.
void raise_limit_until_open_works(int resource, rlim_t start, rlim_t step) {
  for (rlim_t value = start;; value += step) {
    const Limit limit(resource, value);
    ibv_device** devices = ibv_get_device_list(nullptr);
    ibv_context* context = devices != nullptr ? ibv_open_device(devices[0]) : nullptr;
    const int error = errno;
    ibv_free_device_list(devices);
    if (context != nullptr) {
      require(value != start, "the limit was never in the way");
      return check(ibv_close_device(context), "ibv_close_device");
    }
    require(error == EMFILE || error == ENOMEM || error == EAGAIN, "the error names another cause");
  }
}

ibv_wc_status write_once(Node& node, Peer& peer) {
  peer([info = node.qp_info()](Node& other) { other.connect(info); });
  node.connect(peer([](Node& other) { return other.qp_info(); }), {.timeout = 18});
  return node.run({IBV_WR_RDMA_WRITE});
}

rlim_t lowest_free_descriptor() {
  const int number = open("/dev/null", O_RDONLY);
  close(number);
  return static_cast<rlim_t>(number);
}

void exhaust_descriptors(Peer& peer) {
  raise_limit_until_open_works(RLIMIT_NOFILE, lowest_free_descriptor(), 1);
  Node node;
  const Limit limit(RLIMIT_NOFILE, lowest_free_descriptor());
  require(ibv_create_comp_channel(node.context) == nullptr && errno == EMFILE, "no EMFILE");
  require(write_once(node, peer) == IBV_WC_SUCCESS, "the wire did not stand in for a channel");

  const ibv_wc_status status = peer([](Node& other) { return other.run({IBV_WR_RDMA_WRITE}); });
  require(status == IBV_WC_SUCCESS || status == IBV_WC_RETRY_EXC_ERR, "the peer got a wrong error");
  const clock_t before = clock();
  std::this_thread::sleep_for(300ms);
  require(clock() - before < CLOCKS_PER_SEC / 20, "the adapter spins on a pending connection");
}

rlim_t mapped_bytes() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<rlim_t>(getpagesize());
}

void exhaust_memory(Peer& peer) {
  raise_limit_until_open_works(RLIMIT_AS, mapped_bytes(), 1 << 19);
  Node node({.capacity = {4, 4, 1, 1, 0}});
  std::vector<ibv_qp*> qps;
  std::vector<ibv_mr*> regions;
  qps.reserve(1 << 15);
  regions.reserve(1 << 18);
  {
    const Limit limit(RLIMIT_AS, mapped_bytes() + (1 << 20));
    ibv_qp_init_attr wanted{nullptr, node.cq, node.cq, nullptr, {4096, 4096, 1, 1, 0}, IBV_QPT_RC};
    for (; wanted.cap.max_send_wr != 0; wanted.cap.max_send_wr = wanted.cap.max_recv_wr /= 8) {
      while (ibv_qp* qp = ibv_create_qp(node.pd, &wanted)) qps.push_back(qp);
      require(errno == ENOMEM, "no ENOMEM for a QP");
    }
    while (ibv_mr* region = ibv_reg_mr(node.pd, node.buffer, 8, 0)) regions.push_back(region);
    require(errno == ENOMEM, "no ENOMEM for a region");
    for (ibv_mr* region : regions) check(ibv_dereg_mr(region), "ibv_dereg_mr");
    for (ibv_qp* qp : qps) check(ibv_destroy_qp(qp), "ibv_destroy_qp");
  }
  require(write_once(node, peer) == IBV_WC_SUCCESS, "the adapter did not recover");
}

void exhaust_shared_memory(Peer& peer) {
  raise_limit_until_open_works(RLIMIT_FSIZE, 1 << 20, 8 << 20);
  Node node;
  const Limit limit(RLIMIT_FSIZE, 1 << 16);
  require(write_once(node, peer) == IBV_WC_SUCCESS, "the wire did not stand in for a channel");
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  try {
    const std::string_view lack = count == 2 ? arguments[1] : "";
    Peer peer(true);
    peer.open({});
    if (lack == "descriptors") {
      exhaust_descriptors(peer);
    } else if (lack == "memory") {
      exhaust_memory(peer);
    } else {
      require(lack == "shared-memory", "usage: exhaust descriptors|memory|shared-memory");
      exhaust_shared_memory(peer);
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "exhaust: " << error.what() << '\n';
    return 1;
  }
}
