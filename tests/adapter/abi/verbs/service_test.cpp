// UC and UD.
#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

using Uc = Pair;
using Ud = Pair;

TEST_F(Uc, LongSendsAndWritesArriveIntact) {
  constexpr uint32_t length = 6 << 20;
  connect({.type = IBV_QPT_UC, .buffer_bytes = size_t{2} * length});
  fill_pattern(a->bytes(0, length), 1);
  b_receives(length);
  b_receives(0);
  EXPECT_EQ(a->run({IBV_WR_SEND, length}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE_WITH_IMM, length, 0, length}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().opcode, IBV_WC_RECV);
  EXPECT_EQ(b_polls().byte_len, length);
  EXPECT_TRUE(b_holds(0, length, 1) && b_holds(length, length, 1));
  EXPECT_EQ(a->try_post({IBV_WR_RDMA_READ}), EINVAL);
}

TEST_F(Uc, WhatCannotBeDeliveredIsDroppedInSilence) {
  connect({.type = IBV_QPT_UC});
  a->word(0) = 5;
  EXPECT_EQ(a->run({IBV_WR_SEND, 100'000}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 100'000}, with_rkey(3)), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 8, 0, 64}), IBV_WC_SUCCESS);
  EXPECT_TRUE(eventually([&] { return b_word(64) == 5; }));
  EXPECT_EQ(b_word(0), 0);
  EXPECT_EQ(b_state(), IBV_QPS_RTS);
}

TEST_F(Uc, ALocalErrorStopsOnlyTheSendQueue) {
  connect({.type = IBV_QPT_UC});
  a->receive(8);
  EXPECT_EQ(a->run({}, [](ibv_send_wr& request) { ++request.sg_list->lkey; }), IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(a->state(), IBV_QPS_SQE);
  EXPECT_EQ(a->run({}), IBV_WC_WR_FLUSH_ERR);
  b([](Node& node) { node.run({}); });
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  ASSERT_EQ(a->move_to(IBV_QPS_RTS), 0);
  b_receives(8);
  EXPECT_EQ(a->run({}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().status, IBV_WC_SUCCESS);
}

TEST_F(Ud, ADatagramComesBehindAHeaderThatNamesItsSender) {
  for (const int gid_index : {0, 1}) {
    connect({.type = IBV_QPT_UD, .gid_index = gid_index});
    fill_pattern(a->bytes(0, 4096), 1);
    a->receive(grh_bytes + 8, 8192);
    b_receives(grh_bytes + 4096);
    ASSERT_EQ(a->run({.opcode = IBV_WR_SEND_WITH_IMM, .length = 4096, .tag = 7}), IBV_WC_SUCCESS);
    const ibv_wc received = b_polls();
    EXPECT_EQ(std::tuple(received.byte_len, received.src_qp, received.wc_flags, received.imm_data),
              std::tuple(grh_bytes + 4096, a->qp->qp_num, IBV_WC_GRH | IBV_WC_WITH_IMM, 7));
    EXPECT_TRUE(b_holds(grh_bytes, 4096, 1));
    ibv_port_attr port{};
    ASSERT_EQ(ibv_query_port(a->context, 1, &port), 0);
    EXPECT_EQ(received.slid, port.lid);
    b([=](Node& node) {
      ibv_wc copy = received;
      node.ah =
          check(ibv_create_ah_from_wc(node.pd, &copy, reinterpret_cast<ibv_grh*>(node.buffer), 1),
                "the AH");
      node.run({});
    });
    EXPECT_EQ(a->poll().opcode, IBV_WC_RECV);
    EXPECT_EQ(a->buffer[8192 + (gid_index == 0 ? 20 : 0)] >> 4, gid_index == 0 ? 4 : 6);
  }
}

TEST_F(Ud, OnlyTheRightQkeyIsDelivered) {
  connect({.type = IBV_QPT_UD});
  b_receives(100);
  const auto with_qkey = [](uint32_t qkey) {
    return [qkey](ibv_send_wr& request) { request.wr.ud.remote_qkey = qkey; };
  };
  EXPECT_EQ(a->run({IBV_WR_SEND, 1}, with_qkey(test_qkey + 1)), IBV_WC_SUCCESS);
  // The top bit stands for the sender's own Q_Key.
  EXPECT_EQ(a->run({IBV_WR_SEND, 2}, with_qkey(0x80000000)), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().byte_len, grh_bytes + 2);
}

TEST_F(Ud, ADatagramThatIsTooLongSpendsOnlyAReceiveOfAnSrq) {
  for (const bool shares_receives : {false, true}) {
    connect({.type = IBV_QPT_UD, .shares_receives = shares_receives});
    fill_pattern(a->bytes(0, 100), 1);
    b_receives(grh_bytes + 99, 0, 1);
    b_receives(grh_bytes + 99, 1000, 2);
    a->run({IBV_WR_SEND, 100});
    a->run({IBV_WR_SEND, 99});
    if (shares_receives) {
      EXPECT_EQ(b_polls().status, IBV_WC_LOC_LEN_ERR);
    }
    const ibv_wc received = b_polls();
    EXPECT_EQ(std::tuple(received.status, received.byte_len, received.wr_id),
              std::tuple(IBV_WC_SUCCESS, grh_bytes + 99, shares_receives ? 2 : 1));
    EXPECT_TRUE(b_is_zero(grh_bytes + 99, 100));
  }
}

TEST_F(Ud, ARequestMustBeOneDatagramWithAnAddress) {
  connect({.type = IBV_QPT_UD});
  EXPECT_EQ(a->try_post({IBV_WR_RDMA_WRITE}), EINVAL);
  EXPECT_EQ(a->try_post({}, [](ibv_send_wr& request) { request.wr.ud.ah = nullptr; }), EINVAL);
  EXPECT_EQ(a->run({IBV_WR_SEND, 4097}), IBV_WC_LOC_LEN_ERR);
}

TEST_F(Ud, ABurstBetweenLocalProcessesLosesNothing) {
  constexpr uint32_t count = 8000;
  connect({.type = IBV_QPT_UD, .capacity = {count, count, 1, 1, 0}, .cq_entries = count});
  b([](Node& node) {
    for (uint32_t index = 0; index < count; ++index) node.receive(grh_bytes + 4096);
  });
  for (uint32_t index = 0; index < count; ++index) a->post({IBV_WR_SEND, 4096});
  let_b_poll();
  EXPECT_EQ(b([](Node& node) {
              uint32_t received = 0;
              while (received < count && node.try_poll(5s)) ++received;
              return received;
            }),
            count);
}

TEST_F(Ud, MulticastReachesEveryMemberAndNobodyElse) {
  for (const ibv_gid group : {ibv_gid{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3}},
                              ibv_gid{{0xff, 0x0e, 1}}}) {
    connect({.type = IBV_QPT_UD});
    ASSERT_EQ(ibv_attach_mcast(a->qp, &group, 0), 0);
    ASSERT_EQ(b([=](Node& node) { return ibv_attach_mcast(node.qp, &group, 0); }), 0);
    a->connect({.gid = group, .qpn = 0xffffff, .mtu = IBV_MTU_4096});
    a->receive(100);
    b_receives(100);
    b_receives(100);
    a->post({.flags = 0});
    EXPECT_EQ(a->poll().byte_len, grh_bytes + 8);
    EXPECT_EQ(b_polls().byte_len, grh_bytes + 8);
    EXPECT_EQ(ibv_destroy_qp(a->qp), EBUSY);
    ASSERT_EQ(b([=](Node& node) { return ibv_detach_mcast(node.qp, &group, 0); }), 0);
    a->post({.flags = 0});
    EXPECT_TRUE(b_has_no_completion());
    EXPECT_EQ(b([=](Node& node) { return ibv_detach_mcast(node.qp, &group, 0); }), EINVAL);
  }
}

}  // namespace
}  // namespace urnic::test
