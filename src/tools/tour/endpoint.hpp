// One side of the tour, on plain verbs, with a socket to the other side.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "tools/tour/lessons.hpp"

namespace urnic::tour {

// Throws unless `status` is 0. A negative status stands for errno.
void check(int status, const char* what);

class Endpoint {
 public:
  static constexpr uint32_t buffer_bytes = 32 * 1024;

  struct ConnectionInfo {
    ibv_gid gid;
    uint64_t address;
    uint32_t rkey;
    uint32_t window_rkey;
    uint32_t qpn;
  };

  explicit Endpoint(int socket);
  Endpoint(const Endpoint&) = delete;
  // Closing the device frees all that was created on it.
  ~Endpoint() { ibv_close_device(context_); }

  // Connects a new QP, so that an earlier lesson's error has no effect.
  void connect();
  // Returns when the other side has called barrier() too.
  void barrier() const;

  void post(const Lesson& lesson, uint64_t wr_id);
  void post_receive();
  void bind_window();
  // Polls the CQ, so that the adapter processes the packets that have arrived.
  void expect_no_completion() const;
  ibv_wc_status await_completion() const;

 private:
  template <typename Value>
  Value exchange(const Value& ours) const;
  void move_to(ibv_qp_state state, int mask) const;

  int socket_;
  std::vector<uint64_t> buffer_;
  ibv_context* context_;
  ibv_pd* domain_;
  ibv_cq* cq_;
  ibv_mr* region_;
  ibv_mw* window_;
  ibv_qp* qp_ = nullptr;
  ConnectionInfo peer_{};
};

}  // namespace urnic::tour
