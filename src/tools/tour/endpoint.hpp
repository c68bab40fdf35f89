// One side of the tour, on plain verbs, with a socket to the other side.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "tools/tour/lessons.hpp"

namespace urnic::tour {

// Throws errno, or a status that is not 0.
void check(int status, const char* what);

class Station {
 public:
  static constexpr uint32_t buffer_bytes = 32 * 1024;

  // What the other side needs to know.
  struct Card {
    ibv_gid gid;
    uint64_t address;
    uint32_t rkey;
    uint32_t window_rkey;
    uint32_t qpn;
  };

  explicit Station(int socket);
  Station(const Station&) = delete;
  // Closing the device frees all that was created on it.
  ~Station() { ibv_close_device(context_); }

  // A new QP, so that no lesson suffers from the one before.
  void connect();
  // Returns when the other side has come as far.
  void meet() const;

  void post(const Lesson& lesson, uint64_t wr_id);
  void post_receive();
  void bind_window();
  // Lets the adapter serve what has arrived.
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
  Card peer_{};
};

}  // namespace urnic::tour
