// FLUSH and ATOMIC WRITE as a program writes them that has conda-forge's headers.
#include "support/node.hpp"

int main() {
  using namespace urnic::test;
  Node node({.send_ops = IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE,
             .access = full_access | IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT});
  node.connect(node.qp_info());
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(node.qp);
  const uint64_t word = 0x0102030405060708;
  ibv_wr_start(qp);
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_atomic_write(qp, node.peer.rkey, node.peer.address, &word);
  ibv_wr_flush(qp, node.peer.rkey, node.peer.address, 8, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE);
  ibv_wr_flush(qp, node.peer.rkey, node.peer.address, 8, IBV_FLUSH_PERSISTENT, IBV_FLUSH_MR);
  check(ibv_wr_complete(qp), "ibv_wr_complete");
  for (const ibv_wc_opcode opcode : {IBV_WC_ATOMIC_WRITE, IBV_WC_FLUSH, IBV_WC_FLUSH}) {
    const ibv_wc completion = node.poll();
    if (completion.status != IBV_WC_SUCCESS || completion.opcode != opcode) return 1;
  }
  return node.word(0) == word ? 0 : 1;
}
