// What iWARP does where it differs; see support/differences.hpp.
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>

#include "adapter/abi/verbs/pair.hpp"
#include "support/cm_link.hpp"

namespace urnic::test {
namespace {

using Iwarp = Pair;
using IwarpProcesses = TwoProcesses;

TEST_F(Iwarp, TheDeviceSaysWhatItIsAndOffersNothingElse) {
  open();
  EXPECT_EQ(a->context->device->node_type, IBV_NODE_RNIC);
  ibv_device_attr_ex device{};
  ASSERT_EQ(ibv_query_device_ex(a->context, nullptr, &device), 0);
  EXPECT_EQ(device.orig_attr.device_cap_flags & (IBV_DEVICE_XRC | IBV_DEVICE_RC_RNR_NAK_GEN), 0);
  EXPECT_EQ(device.orig_attr.max_mcast_grp + device.packet_pacing_caps.supported_qpts, 0);
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND}) {
    ibv_qp_init_attr wanted{nullptr, a->cq, a->cq, nullptr, {1, 1, 1, 1}, type};
    EXPECT_EQ(error_of(ibv_create_qp(a->pd, &wanted)), EOPNOTSUPP);
  }
  connect();
  EXPECT_EQ(a->try_post({IBV_WR_SEND_WITH_IMM}), EOPNOTSUPP);
  EXPECT_EQ(a->try_post({IBV_WR_ATOMIC_WRITE}), EOPNOTSUPP);
}

TEST_F(Iwarp, OnlyTheConnectionManagerConnectsAQp) {
  open();
  a->connect(b_qp_info(), {}, IBV_QPS_INIT);
  EXPECT_EQ(a->move_to(IBV_QPS_RTR), EINVAL);
  EXPECT_EQ(a->state(), IBV_QPS_INIT);
}

TEST_F(Iwarp, ImmediateDataTellsTheLengthOfItsWrite) {
  connect();
  ibv_req_notify_cq(a->cq, 1);
  for (const uint32_t length : {100'001U, 0U, 33U}) {
    a->receive(0, 0, length);
    b_fills(0, length, length);
    const WorkRequest work{
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
        .length = length,
        .flags = IBV_SEND_SIGNALED | (length == 33 ? unsigned{IBV_SEND_SOLICITED} : 0U),
        .tag = 0x55667788};
    ASSERT_EQ(b([=](Node& node) { return node.run(work); }), IBV_WC_SUCCESS);
    const ibv_wc wc = a->poll();
    EXPECT_EQ(std::tuple(wc.wr_id, wc.opcode, wc.byte_len, wc.wc_flags, wc.imm_data),
              std::tuple(length, IBV_WC_RECV_RDMA_WITH_IMM, length, IBV_WC_WITH_IMM, 0x55667788));
    EXPECT_TRUE(has_pattern(a->bytes(0, length), length));
    EXPECT_EQ(is_readable(a->channel->fd, 0ms), length == 33);
  }
}

TEST_F(Iwarp, AMessageWithoutAReceiveEndsTheConnection) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    connect();
    EXPECT_EQ(a->run({opcode}), IBV_WC_REM_OP_ERR);
    EXPECT_EQ(b_event(), IBV_EVENT_QP_FATAL);
    a->link().events().expect(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(std::tuple(a->state(), b_state()), std::tuple(IBV_QPS_ERR, IBV_QPS_ERR));
  }
}

TEST_F(Iwarp, AReadsTargetNeedsRemoteWriteRightsButAnAtomicsDoesNot) {
  connect();
  const uint32_t lkey = a->register_memory(a->buffer, 64, IBV_ACCESS_LOCAL_WRITE)->lkey;
  const auto local_only = [&](ibv_send_wr& request) { request.sg_list->lkey = lkey; };
  EXPECT_EQ(a->run({IBV_WR_ATOMIC_FETCH_AND_ADD}, local_only), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ}, local_only), IBV_WC_LOC_PROT_ERR);
}

TEST_F(Iwarp, ABadLocalBufferFailsInItsTurn) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    connect();
    b_receives(100'000);
    mprotect(a->buffer + 65536, 4096, PROT_NONE);
    a->post({IBV_WR_RDMA_READ, 500'000, 0x40000});
    a->post({opcode, 100'000, 0, 0, 2, 0});
    a->post({.opcode = IBV_WR_RDMA_WRITE, .id = 3});
    EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
    EXPECT_EQ(a->poll().status, IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(a->poll().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(eventually([&] { return b_state() == IBV_QPS_ERR; }));
  }
}

TEST_F(Iwarp, BothSidesReadAndWriteFarMoreThanTcpHoldsAtOnce) {
  constexpr uint32_t length = 12 << 20;
  connect({.buffer_bytes = size_t{3} * length});
  static constexpr auto start = [](Node& node) {
    node.post({IBV_WR_RDMA_READ, length, length});
    node.post({IBV_WR_RDMA_WRITE, length, 0, uint64_t{2} * length, 2, 0});
  };
  static constexpr auto finish = [](Node& node) {
    return node.poll().status == IBV_WC_SUCCESS &&
           node.run({IBV_WR_RDMA_READ, 0}) == IBV_WC_SUCCESS;
  };
  fill_pattern(a->bytes(0, length), 1);
  b_fills(0, length, 2);
  start(*a);
  b(start);
  ASSERT_TRUE(finish(*a) && b(finish));
  for (const uint64_t offset : {length, 2 * length}) {
    EXPECT_TRUE(has_pattern(a->bytes(offset, length), 2) && b_holds(offset, length, 1));
  }
}

TEST_F(IwarpProcesses, ALostPeerDisconnectsAndFlushes) {
  for (const bool is_killed : {false, true}) {
    connect();
    synchronize();
    a->receive(8);
    if (is_killed) {
      kill(b.pid(), SIGKILL);
    } else {
      b([](Node& node) { check(ibv_destroy_qp(node.qp), "destroy"); });
    }
    EXPECT_EQ(a->poll().status, IBV_WC_WR_FLUSH_ERR);
    a->link().events().expect(RDMA_CM_EVENT_DISCONNECTED);
    a->post({IBV_WR_RDMA_WRITE});
    EXPECT_EQ(a->poll().status, IBV_WC_WR_FLUSH_ERR);
  }
}

TEST_F(IwarpProcesses, AStoppedPeerOnlyMakesUsWait) {
  constexpr uint32_t length = 64 << 20;
  connect({.buffer_bytes = length});
  b_receives(length);
  synchronize();
  kill(b.pid(), SIGSTOP);
  waitpid(b.pid(), nullptr, WUNTRACED);
  a->word(length - 8) = 7;
  a->post({IBV_WR_SEND, length});
  EXPECT_FALSE(a->try_poll(200ms));
  kill(b.pid(), SIGCONT);
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().byte_len, length);
  EXPECT_EQ(b_word(length - 8), 7);
}

TEST(IwarpWithoutPeerToPeer, TheListenerWaitsForTheInitiator) {
  // Only a new process reads its settings anew.
  setenv("URNIC_WITHOUT", "peer-to-peer", 1);
  Peer initiator(true);
  unsetenv("URNIC_WITHOUT");
  initiator.open({});
  Node listener;
  initiator([info = listener.qp_info()](Node& node) { node.connect(info); });
  listener.connect(initiator([](Node& node) { return node.qp_info(); }));
  listener.word(0) = 5;
  listener.post({IBV_WR_RDMA_WRITE});
  EXPECT_FALSE(listener.try_poll(100ms));
  EXPECT_EQ(initiator([](Node& node) { return node.word(0); }), 0);
  EXPECT_EQ(initiator([](Node& node) { return node.run({IBV_WR_RDMA_WRITE, 0}); }), IBV_WC_SUCCESS);
  EXPECT_EQ(listener.poll().status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace urnic::test
