// What the tutorial's client and server agree on. They use plain librdmacm, and nothing of urnic's.
#pragma once

#include <rdma/rdma_verbs.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

// Where the server's buffer is. The server sends this when it accepts a connection.
struct RemoteBuffer {
  uint64_t address = 0;
  uint32_t rkey = 0;
};

inline void check(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), call);
}

// An endpoint is to RDMA what a socket is to TCP. With RAI_PASSIVE it is one that can listen.
inline rdma_cm_id* create_endpoint(const char* address, int flags) {
  rdma_addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  check(rdma_getaddrinfo(address, "7471", &hints, &found) == 0, "rdma_getaddrinfo");

  ibv_qp_init_attr qp{};
  qp.cap = {.max_send_wr = 4,
            .max_recv_wr = 1,
            .max_send_sge = 1,
            .max_recv_sge = 1,
            .max_inline_data = 0};
  rdma_cm_id* endpoint = nullptr;
  const int result = rdma_create_ep(&endpoint, found, nullptr, &qp);
  rdma_freeaddrinfo(found);
  check(result == 0, "rdma_create_ep");
  return endpoint;
}
