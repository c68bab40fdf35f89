// Connects a QP that a test has made itself through librdmacm, as iWARP demands.
#pragma once

#include <vector>

#include "support/cm.hpp"

namespace urnic::test {

class CmLink {
 public:
  CmLink() : listener_(listening_.listen("::")) {}
  CmLink(const CmLink&) = delete;
  ~CmLink();

  uint16_t port() const { return port_of(listener_); }
  bool is_connecting() const { return is_connecting_; }

  // Returns at once; finish_connect() waits until the other side has accepted.
  void connect(ibv_qp* qp, const ibv_gid& gid, uint16_t port, uint8_t read_depth);
  void finish_connect();
  void accept(ibv_qp* qp, uint8_t read_depth);

  // The id and the event channel of the latest connection.
  rdma_cm_id* id() const { return connections_.back().id; }
  const CmChannel& events() const { return *connections_.back().events; }

 private:
  struct Connection {
    std::unique_ptr<CmChannel> events;
    rdma_cm_id* id;
  };

  CmChannel listening_;
  rdma_cm_id* listener_;
  std::vector<Connection> connections_;
  bool is_connecting_ = false;
};

}  // namespace urnic::test
