// An event channel and the usual steps on it, on plain librdmacm.
#pragma once

#include <rdma/rdma_cma.h>

#include <array>

#include "support/node.hpp"

namespace urnic::test {

sockaddr_storage socket_address(const char* host, uint16_t port);
inline sockaddr* generic(sockaddr_storage& address) {
  return reinterpret_cast<sockaddr*>(&address);
}

// A copy of an event that has been acknowledged.
struct CmEvent : rdma_cm_event {
  std::array<uint8_t, 256> data;
};

class CmChannel {
 public:
  CmChannel() : channel(check(rdma_create_event_channel(), "rdma_create_event_channel")) {}
  CmChannel(const CmChannel&) = delete;
  ~CmChannel() { rdma_destroy_event_channel(channel); }

  // Returns the next event, and throws if it is not of this type.
  CmEvent expect(rdma_cm_event_type type) const;
  rdma_cm_id* create_id(rdma_port_space space = RDMA_PS_TCP) const;
  // Port 0 takes a free one.
  rdma_cm_id* listen(const char* host, uint16_t port = 0,
                     rdma_port_space space = RDMA_PS_TCP) const;
  rdma_cm_id* resolve(const char* host, uint16_t port, rdma_port_space space = RDMA_PS_TCP) const;

  rdma_event_channel* channel;
};

inline uint16_t port_of(rdma_cm_id* id) { return ntohs(rdma_get_src_port(id)); }

// Creates the id's QP, with CQs of its own unless `cq` is given.
rdma_cm_id* with_qp(rdma_cm_id* id, ibv_cq* cq = nullptr);

}  // namespace urnic::test
