// Reliable Connection when all goes well.
#include <thread>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

class Transfer : public Pair {
 protected:
  // A SEND, a WRITE and a READ, each at odd addresses and with untouched bytes around it.
  void expect_intact(uint32_t length) {
    SCOPED_TRACE(length);
    const uint64_t room = length + 16;
    std::ranges::fill(a->bytes(0, 2 * room), 0);
    b([=](Node& node) { std::ranges::fill(node.bytes(0, 2 * room), 0); });
    fill_pattern(a->bytes(1, length), length);
    b_receives(length + 8, 3);
    ASSERT_EQ(a->run({IBV_WR_SEND, length, 1}), IBV_WC_SUCCESS);
    EXPECT_EQ(b_polls().byte_len, length);
    ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, length, 1, room + 3}), IBV_WC_SUCCESS);
    for (const uint64_t start : {uint64_t{0}, room}) {
      EXPECT_TRUE(b_is_zero(start, 3) && b_holds(start + 3, length, length) &&
                  b_is_zero(start + 3 + length, 13));
    }
    ASSERT_EQ(a->run({IBV_WR_RDMA_READ, length, room + 5, 3}), IBV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(a->bytes(room + 5, length), length));
    EXPECT_TRUE(is_zero(a->bytes(room, 5)) && is_zero(a->bytes(room + 5 + length, 11)));
  }
};

TEST_F(Transfer, EveryLengthAroundEveryMtuArrivesIntact) {
  for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
    connect({}, {.mtu = mtu});
    const uint32_t size = 128U << mtu;
    for (const uint32_t length :
         {0U, 1U, 24U, 25U, 33U, size - 1, size, size + 1, 2 * size, 3 * size + 2}) {
      expect_intact(length);
    }
  }
}

TEST_F(Transfer, LongMessagesArriveIntact) {
  connect({.buffer_bytes = 12 << 20});
  for (const uint32_t length :
       {16384U, 16385U, 32767U, 32768U, 300'001U, 2U << 20, (5U << 20) + 7}) {
    expect_intact(length);
  }
}

TEST_F(Transfer, PsnsWrapInMidMessageAndWideOnesAreMasked) {
  connect({.psn = 0xabfffffd}, {.mtu = IBV_MTU_256});
  expect_intact(5000);
}

TEST_F(Transfer, IPv6GidsWork) {
  connect({.gid_index = 1});
  expect_intact(10'000);
}

TEST_F(Transfer, CompletionsDescribeTheirRequests) {
  connect();
  b_receives(100, 0, 71);
  b_receives(0, 0, 72);
  a->post({.opcode = IBV_WR_SEND_WITH_IMM, .length = 33, .id = 5, .tag = 0x11223344});
  a->post({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .length = 9001, .id = 6, .tag = 0x55667788});
  a->post({.opcode = IBV_WR_RDMA_READ, .length = 77, .offset = 20'000, .id = 7});
  const auto summary = [](const ibv_wc& wc) {
    return std::tuple(wc.status, wc.wr_id, wc.opcode, wc.byte_len, wc.qp_num);
  };
  EXPECT_EQ(summary(a->poll()), std::tuple(IBV_WC_SUCCESS, 5, IBV_WC_SEND, 33, a->qp->qp_num));
  EXPECT_EQ(summary(a->poll()),
            std::tuple(IBV_WC_SUCCESS, 6, IBV_WC_RDMA_WRITE, 9001, a->qp->qp_num));
  EXPECT_EQ(summary(a->poll()), std::tuple(IBV_WC_SUCCESS, 7, IBV_WC_RDMA_READ, 77, a->qp->qp_num));
  const ibv_wc sent = b_polls();
  EXPECT_EQ(summary(sent), std::tuple(IBV_WC_SUCCESS, 71, IBV_WC_RECV, 33, a->peer.qpn));
  EXPECT_EQ(std::tuple(sent.wc_flags, sent.imm_data), std::tuple(IBV_WC_WITH_IMM, 0x11223344));
  const ibv_wc written = b_polls();
  EXPECT_EQ(summary(written),
            std::tuple(IBV_WC_SUCCESS, 72, IBV_WC_RECV_RDMA_WITH_IMM, 9001, a->peer.qpn));
  EXPECT_EQ(written.imm_data, 0x55667788);
}

TEST_F(Transfer, EmptyReadsAndWritesNeedNoKey) {
  connect();
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE}) {
    EXPECT_EQ(a->run({opcode, 0}, with_target({0xdead, 0xbadbad})), IBV_WC_SUCCESS);
  }
}

TEST_F(Transfer, AtomicsReturnTheOldValue) {
  connect();
  const auto atomic = [&](ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap) {
    EXPECT_EQ(
        a->run({.opcode = opcode, .remote_offset = 64, .compare_add = compare_add, .swap = swap}),
        IBV_WC_SUCCESS);
    return a->word(0);
  };
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 0x0102030405060708, 0), 0);
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 1, 2), 0x0102030405060708);
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_CMP_AND_SWP, 0x0102030405060708, UINT64_MAX), 0x0102030405060708);
  EXPECT_EQ(atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, 0), UINT64_MAX);
  EXPECT_EQ(b_word(64), 2);
}

TEST_F(Transfer, ThirtySgesGatherAndScatter) {
  connect({.capacity = {8, 8, 30, 30, 0}});
  synchronize();
  for (const uint32_t piece : {7U, 3001U}) {
    const auto spread = [piece](const Node& node) {
      std::vector<ibv_sge> sges;
      for (uint64_t index = 30; index-- > 0;)
        sges.push_back(node.sge(index * 4096, index == 9 ? 0 : piece));
      return sges;
    };
    const uint32_t length = 29 * piece;
    std::vector<ibv_sge> sges = spread(*a);
    const auto from_list = [&](ibv_send_wr& request) {
      request.sg_list = sges.data();
      request.num_sge = 30;
    };
    b_fills(0x40000, length, piece);
    ASSERT_EQ(a->run({.opcode = IBV_WR_RDMA_READ, .remote_offset = 0x40000}, from_list),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(a->bytes(uint64_t{29} * 4096, piece), piece));
    ASSERT_EQ(a->run({.opcode = IBV_WR_RDMA_WRITE, .remote_offset = 0x80000}, from_list),
              IBV_WC_SUCCESS);
    EXPECT_TRUE(b_holds(0x80000, length, piece));

    b([=](Node& node) { check(node.try_receive(spread(node)), "receive"); });
    ASSERT_EQ(a->run({}, from_list), IBV_WC_SUCCESS);
    EXPECT_EQ(b_polls().byte_len, length);
    ASSERT_EQ(a->run({IBV_WR_RDMA_READ, 0x20000, 0x40000}), IBV_WC_SUCCESS);
    EXPECT_TRUE(std::ranges::equal(a->bytes(0, 0x20000), a->bytes(0x40000, 0x20000)));
  }
}

TEST_F(Transfer, InlineDataNeedsNoKeyAndIsCopiedAtOnce) {
  connect({.capacity = {8, 8, 1, 1, 512}});
  std::array<uint8_t, 512> bytes{};
  fill_pattern(bytes, 4);
  a->post({.flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE}, [&](ibv_send_wr& request) {
    *request.sg_list = {reinterpret_cast<uintptr_t>(bytes.data()), 512, 0};
  });
  bytes.fill(0);
  b_receives(512);
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b_holds(0, 512, 4));
}

TEST_F(Transfer, UnsignalledRequestsCompleteSilentlyAndInOrder) {
  connect();
  for (uint64_t index = 0; index < 100; ++index) {
    a->word(index * 8) = index;
    a->post({IBV_WR_RDMA_WRITE, 8, index * 8, 0, index,
             index == 99 ? unsigned{IBV_SEND_SIGNALED} : 0U});
  }
  EXPECT_EQ(a->poll().wr_id, 99);
  EXPECT_FALSE(a->try_poll());
  EXPECT_EQ(b_word(0), 99);
}

TEST_F(Transfer, AFenceWaitsForAllEarlierReadsAndAtomics) {
  connect({}, {.read_depth = 2});
  constexpr uint32_t piece = 50'000;
  b_fills(0, size_t{4} * piece, 9);
  b([](Node& node) { node.word(0x80000) = 41; });
  for (uint64_t index = 0; index < 4; ++index) {
    a->post({IBV_WR_RDMA_READ, piece, index * piece, index * piece, index, 0});
  }
  a->post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
           .offset = uint64_t{4} * piece,
           .remote_offset = 0x80000,
           .flags = 0});
  a->post({IBV_WR_RDMA_WRITE, 4 * piece + 8, 0, 0x40000, 9, IBV_SEND_SIGNALED | IBV_SEND_FENCE});
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b_holds(0x40000, size_t{4} * piece, 9));
  EXPECT_EQ(b_word(0x40000 + 4 * piece), 41);
}

TEST_F(Transfer, AWriteDoesNotOvertakeASendThatWaitsForAReceive) {
  connect();
  synchronize();
  a->word(0) = 7;
  a->post({.id = 1});
  a->post({IBV_WR_RDMA_WRITE, 8, 0, 64, 2});
  EXPECT_FALSE(a->try_poll());
  EXPECT_EQ(b_word(64), 0);
  b_receives(8);
  EXPECT_EQ(a->poll().wr_id, 1);
  EXPECT_EQ(a->poll().wr_id, 2);
  EXPECT_EQ(b_word(64), 7);
}

TEST_F(Transfer, ZeroDepthsAndAnEmptyReceiveQueueAreLegal) {
  connect({.capacity = {4, 0, 1, 0, 0}}, {.read_depth = 0});
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->try_receive({}), ENOMEM);
}

TEST_F(Transfer, ARequestWaitsForAPeerThatIsReadyLate) {
  open();
  a->connect(b_qp_info(), {.timeout = 17});
  a->post({IBV_WR_RDMA_WRITE});
  EXPECT_FALSE(a->try_poll());
  b_connects({}, IBV_QPS_RTR);
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b_event(), IBV_EVENT_COMM_EST);
}

TEST_F(Transfer, AQpWorksAgainAfterAReset) {
  connect();
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_rkey(1)), IBV_WC_REM_ACCESS_ERR);
  a->post({});
  ASSERT_EQ(a->move_to(IBV_QPS_RESET), 0);
  b([](Node& node) { check(node.move_to(IBV_QPS_RESET), "reset"); });
  b_connects();
  a->connect(b_qp_info());
  expect_intact(70'000);
}

TEST_F(Transfer, AQpCanTalkToItself) {
  a = std::make_unique<Node>();
  a->connect(a->qp_info());
  synchronize();
  fill_pattern(a->bytes(0, 100'000), 3);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 100'000, 0, 0x40000}), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(a->bytes(0x40000, 100'000), 3));
}

TEST_F(Transfer, ManyThreadsShareAQpAndItsCq) {
  connect();
  constexpr uint64_t each = 500;
  std::vector<std::jthread> threads;
  for (uint64_t index = 0; index < 4; ++index) {
    threads.emplace_back([this, index] {
      for (uint64_t round = 0; round < each; ++round) {
        ibv_mr* region = a->register_memory(a->buffer, 64);
        EXPECT_EQ(
            a->run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = 8 * index, .compare_add = 1}),
            IBV_WC_SUCCESS);
        EXPECT_EQ(ibv_dereg_mr(region), 0);
      }
    });
  }
  threads.clear();
  EXPECT_EQ(b_word(0), 4 * each);
}

// Too slow for the sanitizers, whose runs leave it out.
TEST_F(Transfer, HugeMessagesOfTwoGibibytesArriveIntact) {
  constexpr uint32_t length = 1U << 31;
  connect({.buffer_bytes = size_t{length} + 4096});
  // Sparse, so that the test's time goes into the transfer.
  const auto marks = [](const Node& node, uint64_t step) {
    bool were_there = true;
    for (uint64_t at = length - 8; at < length; at -= 999'992) {
      were_there &= std::exchange(node.word(at), at + step) == at + step - 1;
    }
    return were_there;
  };
  marks(*a, 1);
  b_receives(length);
  ASSERT_EQ(a->run({IBV_WR_SEND, length}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().byte_len, length);
  EXPECT_TRUE(b([=](Node& node) { return marks(node, 2); }));
  ASSERT_EQ(a->run({IBV_WR_RDMA_READ, length}), IBV_WC_SUCCESS);
  EXPECT_TRUE(marks(*a, 3));
  ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, length}), IBV_WC_SUCCESS);
  EXPECT_TRUE(b([=](Node& node) { return marks(node, 4); }));
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, length + 1}), IBV_WC_LOC_LEN_ERR);
}

}  // namespace
}  // namespace urnic::test
