// UC, UD and XRC.
#include <fcntl.h>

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

ibv_xrcd* open_domain(const Node& node, int file, int flags) {
  ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
  return ibv_open_xrcd(node.context, &wanted);
}

// Replaces the node's QP by a target, and its SRQ by one of the same domain, whose number it
// returns.
uint32_t become_target(Node& node, ibv_xrcd* domain) {
  ibv_qp_init_attr_ex target{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
  node.qp = check(ibv_create_qp_ex(node.context, &target), "the target");
  ibv_srq_init_attr_ex shared{
      nullptr,
      {8, 1, 0},
      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
      IBV_SRQT_XRC,
      node.pd,
      domain,
      node.cq};
  node.srq = check(ibv_create_srq_ex(node.context, &shared), "the SRQ");
  uint32_t number = 0;
  check(ibv_get_srq_num(node.srq, &number), "ibv_get_srq_num");
  return number;
}

using Xrc = Pair;

TEST_F(Xrc, ARequestNamesItsSrqAndWithItItsDomain) {
  open({.type = IBV_QPT_XRC_SEND});
  const auto become = [](Node& node) {
    return become_target(node, open_domain(node, -1, O_CREAT));
  };
  const uint32_t foreign = b(become);
  const uint32_t number = b(become);
  b_connects({}, IBV_QPS_RTR);
  a->connect(b_qp_info());
  const auto through = [](uint32_t srq) {
    return [srq](ibv_send_wr& request) { request.qp_type.xrc.remote_srqn = srq; };
  };
  fill_pattern(a->bytes(0, 50'000), 1);
  b_receives(50'000);
  EXPECT_EQ(a->run({IBV_WR_SEND, 50'000}, through(number)), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().byte_len, 50'000);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ, 50'000, 50'000}, through(number)), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(a->bytes(50'000, 50'000), 1));
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, through(foreign)), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Xrc, ADomainAndItsTargetsCanBeOpenedAgainInOneProcessOnly) {
  Node node;
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  EXPECT_EQ(error_of(open_domain(node, fileno(file.get()), 0)), EOPNOTSUPP);
  ibv_xrcd* domain = open_domain(node, fileno(file.get()), O_CREAT);
  EXPECT_EQ(error_of(open_domain(node, fileno(file.get()), O_CREAT | O_EXCL)), EINVAL);
  become_target(node, domain);
  ibv_qp_open_attr wanted{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                          node.qp->qp_num, open_domain(node, fileno(file.get()), 0), nullptr,
                          IBV_QPT_XRC_RECV};
  ibv_qp* again = check(ibv_open_qp(node.context, &wanted), "ibv_open_qp");
  node.connect(node.qp_info(), {}, IBV_QPS_INIT);
  ASSERT_EQ(ibv_destroy_qp(std::exchange(node.qp, again)), 0);
  EXPECT_EQ(node.state(), IBV_QPS_INIT);
  EXPECT_EQ(ibv_close_xrcd(wanted.xrcd), EBUSY);
  wanted.qp_num ^= 0x400000;
  EXPECT_EQ(error_of(ibv_open_qp(node.context, &wanted)), EOPNOTSUPP);
}

}  // namespace
}  // namespace urnic::test
