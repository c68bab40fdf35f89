// Lets its clients write and read one small buffer. It takes no part in their transfers.
#include <array>
#include <csignal>
#include <cstdlib>
#include <iostream>

#include "common.hpp"

int main() try {
  check(std::signal(SIGTERM, [](int) { std::_Exit(0); }) != SIG_ERR, "signal");
  static std::array<char, 64> buffer;

  rdma_cm_id* listener = create_endpoint("0.0.0.0", RAI_PASSIVE);
  check(rdma_listen(listener, 4) == 0, "rdma_listen");
  for (;;) {
    rdma_cm_id* client = nullptr;
    check(rdma_get_request(listener, &client) == 0, "rdma_get_request");

    // Each adapter has its own keys, so the buffer is registered with the one that the client
    // chose.
    const ibv_mr* region =
        ibv_reg_mr(client->pd, buffer.data(), buffer.size(),
                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    check(region != nullptr, "ibv_reg_mr");

    const RemoteBuffer offer{.address = reinterpret_cast<uintptr_t>(buffer.data()),
                             .rkey = region->rkey};
    rdma_conn_param reply{};
    reply.private_data = &offer;
    reply.private_data_len = sizeof offer;
    reply.responder_resources = 1;
    check(rdma_accept(client, &reply) == 0, "rdma_accept");
  }
} catch (const std::exception& error) {
  std::cerr << "server: " << error.what() << '\n';
  return 1;
}
