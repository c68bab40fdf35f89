// Mistakes that RDMA programs make, each with a correct twin. tests/system/test_gallery.py has what
// --strict must say about each.
#pragma once

#include <utility>

#include "support/cases.hpp"

namespace urnic::test {

Cases hangs();
Cases stale_memory();
Cases races();
Cases resources();

inline void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// Polls for as long as it takes.
inline ibv_wc spin(ibv_cq* cq) {
  ibv_wc completion{};
  while (ibv_poll_cq(cq, 1, &completion) == 0) continue;
  check(completion.status, "a request");
  return completion;
}

inline ibv_sge sge_in(const ibv_mr* region, const void* start, uint32_t length) {
  return {reinterpret_cast<uintptr_t>(start), length, region->lkey};
}

inline void post_from(const Node& node, const WorkRequest& work, ibv_sge piece) {
  node.post(work, [&piece](ibv_send_wr& request) { request.sg_list = &piece; });
}

// Gives each end a second QP on the same CQ, connects the two, and returns the one of `a`.
inline ibv_qp* connect_again(Endpoints& ends) {
  Node& a = *ends.a;
  ibv_qp* first = std::exchange(a.qp, a.create_qp());
  a.connect(ends.b([info = a.qp_info()](Node& node) {
    node.qp = node.create_qp();
    node.connect(info);
    return node.qp_info();
  }));
  return std::exchange(a.qp, first);
}

inline void post_on(ibv_qp* qp, Node& node, const WorkRequest& work) {
  std::swap(node.qp, qp);
  node.post(work);
  node.qp = qp;
}

}  // namespace urnic::test
