// Requests that fail, and what each side then sees.
#include <sys/mman.h>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

class Failure : public Pair {
 protected:
  void expect_responder_failed(ibv_event_type event) {
    EXPECT_EQ(b_event(), event);
    EXPECT_EQ(b_state(), IBV_QPS_ERR);
    EXPECT_EQ(a->state(), IBV_QPS_ERR);
  }

  // `make_invalid` gives a target at the responder that must be refused.
  template <typename MakeInvalid>
  void expect_access_error(MakeInvalid make_invalid) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      connect();
      synchronize();
      fill_pattern(a->bytes(0, 9000), 1);
      EXPECT_EQ(a->run({opcode, 9000}, with_target(b(make_invalid))), IBV_WC_REM_ACCESS_ERR);
      expect_responder_failed(IBV_EVENT_QP_ACCESS_ERR);
      EXPECT_TRUE(b_is_zero(0, 1 << 20));
      EXPECT_TRUE(has_pattern(a->bytes(0, 9000), 1));
    }
  }
};

TEST_F(Failure, AWrongRkeyIsAnAccessError) {
  expect_access_error([](Node& node) { return Target{node.qp_info().address, node.mr->rkey + 1}; });
}

TEST_F(Failure, AStaleRkeyIsAnAccessError) {
  expect_access_error([](Node& node) {
    const Target target = target_of(node.mr);
    check(ibv_dereg_mr(node.mr), "deregister");
    return target;
  });
}

TEST_F(Failure, OneBytePastEitherEndIsAnAccessError) {
  expect_access_error(
      [](Node& node) { return target_of(node.register_memory(node.buffer, 8999)); });
  expect_access_error([](Node& node) {
    return Target{node.qp_info().address, node.register_memory(node.buffer + 1, 20'000)->rkey};
  });
}

TEST_F(Failure, ARangeThatWrapsIsAnAccessError) {
  expect_access_error([](Node& node) { return Target{UINT64_MAX - 100, node.mr->rkey}; });
}

TEST_F(Failure, AnotherDomainsRkeyIsAnAccessError) {
  expect_access_error([](Node& node) {
    node.pd = ibv_alloc_pd(node.context);
    return target_of(node.register_memory(node.buffer, 9000));
  });
}

TEST_F(Failure, ARegionWithoutTheRightIsAnAccessError) {
  expect_access_error([](Node& node) {
    return target_of(
        node.register_memory(node.buffer, 9000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC));
  });
}

TEST_F(Failure, RemoteMemoryThatIsGoneIsAnAccessError) {
  expect_access_error([](Node& node) {
    // Under --map-memory any other region keeps its pages, as it does on hardware.
    const unsigned access = full_access | (peer_is("mapped") ? IBV_ACCESS_ON_DEMAND : 0);
    ibv_mr* region = node.register_memory(map_memory(16384), 16384, access);
    mprotect(region->addr, 16384, PROT_NONE);
    return target_of(region);
  });
}

TEST_F(Failure, AQpWithoutTheRightRefusesTheRequest) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    connect({}, {.access = IBV_ACCESS_REMOTE_WRITE});
    synchronize();
    EXPECT_EQ(a->run({opcode}), IBV_WC_REM_INV_REQ_ERR);
    expect_responder_failed(IBV_EVENT_QP_REQ_ERR);
  }
}

TEST_F(Failure, ADepthOfZeroAtEitherEndRefusesReadsAndAtomics) {
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    for (const bool is_ours : {true, false}) {
      open();
      b_connects({.read_depth = static_cast<uint8_t>(is_ours ? 1 : 0)});
      a->connect(b_qp_info(), {.read_depth = static_cast<uint8_t>(is_ours ? 0 : 1)});
      synchronize();
      b_fills(0, 8, 1);
      EXPECT_EQ(a->run({.opcode = opcode, .compare_add = 1}),
                is_ours ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_REM_INV_REQ_ERR);
      EXPECT_TRUE(a->word(0) == 0 && b_holds(0, 8, 1));
    }
  }
}

TEST_F(Failure, AWriteWithImmediateAndAWrongRkeyFailsItsReceive) {
  connect();
  synchronize();
  b_receives(0, 0, 1);
  b_receives(0, 0, 2);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE_WITH_IMM}, with_rkey(a->peer.rkey + 1)),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b_polls().status, IBV_WC_LOC_ACCESS_ERR);
  EXPECT_EQ(b_polls().status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Failure, AMisalignedAtomicIsInvalid) {
  connect();
  EXPECT_EQ(a->run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .remote_offset = 4, .compare_add = 1}),
            IBV_WC_REM_INV_REQ_ERR);
  expect_responder_failed(IBV_EVENT_QP_REQ_ERR);
  EXPECT_TRUE(b_is_zero(0, 16));
}

TEST_F(Failure, AnAtomicNeedsEightLocalBytes) {
  connect();
  EXPECT_EQ(a->run({IBV_WR_ATOMIC_FETCH_AND_ADD, 4}), IBV_WC_LOC_LEN_ERR);
}

TEST_F(Failure, ASendThatIsTooLongFailsOnBothSides) {
  for (const uint32_t room : {10U, 100'000U}) {
    connect();
    fill_pattern(a->bytes(0, room + 1), 1);
    b_receives(room);
    EXPECT_EQ(a->run({IBV_WR_SEND, room + 1}), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(b_polls().status, IBV_WC_LOC_LEN_ERR);
    EXPECT_TRUE(b_is_zero(room, 64));
  }
}

TEST_F(Failure, ABadReceiveBufferFailsOnBothSides) {
  for (const uint32_t length : {8U, 100'000U}) {
    for (const bool is_unmapped : {false, true}) {
      connect();
      b([=](Node& node) {
        node.receive(length);
        check(is_unmapped ? mprotect(node.buffer, 4096, PROT_READ) : ibv_dereg_mr(node.mr),
              "invalidate the buffer");
      });
      EXPECT_EQ(a->run({IBV_WR_SEND, length}), IBV_WC_REM_OP_ERR);
      EXPECT_EQ(b_polls().status, IBV_WC_LOC_PROT_ERR);
    }
  }
}

TEST_F(Failure, ABadLocalBufferFailsInItsTurn) {
  const std::vector<std::function<void(ibv_sge&)>> mistakes{
      [](ibv_sge& sge) { ++sge.lkey; },
      [](ibv_sge& sge) { --sge.addr; },
      [&](ibv_sge& sge) {
        sge.lkey = ibv_reg_mr(ibv_alloc_pd(a->context), a->buffer, 1 << 20, full_access)->lkey;
      },
      [&](ibv_sge&) { mprotect(a->buffer + 8192, 4096, PROT_NONE); },
  };
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    for (const auto& mistake : mistakes) {
      connect();
      a->post({.id = 1});
      a->post({opcode, 100'000, 0, 0, 2, 0},
              [&](ibv_send_wr& request) { mistake(*request.sg_list); });
      a->post({.id = 3});
      b_receives(8);
      b_receives(100'000);
      EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
      EXPECT_EQ(a->poll().status, IBV_WC_LOC_PROT_ERR);
      EXPECT_EQ(a->poll().status, IBV_WC_WR_FLUSH_ERR);
    }
  }
}

TEST_F(Failure, AReadNeedsLocalWriteAccess) {
  connect();
  const uint32_t lkey = a->register_memory(a->buffer, 64, 0)->lkey;
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ}, [&](ibv_send_wr& request) { request.sg_list->lkey = lkey; }),
            IBV_WC_LOC_PROT_ERR);
}

TEST_F(Failure, RnrRetriesRunOut) {
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM}) {
    connect({}, {.rnr_retries = 3, .rnr_timer = 20});
    const auto start = std::chrono::steady_clock::now();
    EXPECT_EQ(a->run({opcode, 50'000}), IBV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_GE(std::chrono::steady_clock::now() - start, 3 * 10240us);
    EXPECT_EQ(b_state(), IBV_QPS_RTS);
  }
}

TEST_F(Failure, SevenRnrRetriesNeverRunOut) {
  connect({}, {.timeout = 1, .retries = 0});
  fill_pattern(a->bytes(0, 50'000), 2);
  a->post({IBV_WR_RDMA_WRITE_WITH_IMM, 50'000});
  EXPECT_FALSE(a->try_poll(100ms));
  b_receives(0);
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b_holds(0, 50'000, 2));
}

TEST_F(Failure, RnrRetriesStartAfreshAfterProgress) {
  connect({}, {.rnr_retries = 1, .rnr_timer = 28});
  for (int round = 0; round < 3; ++round) {
    a->post({});
    EXPECT_FALSE(a->try_poll(10ms));
    b_receives(8);
    EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
  }
}

TEST_F(Failure, AWrongConnectionEndsInRetriesExceeded) {
  const std::vector<std::function<void(QpInfo&)>> mistakes{
      [](QpInfo& info) { info.qpn ^= 0x4000; },
      [](QpInfo& info) { info.qpn ^= 0x400000; },
      [](QpInfo& info) { info.gid.raw[12] = 240; },
      [&](QpInfo&) { a->setup.psn += 100; },
      [&](QpInfo&) { b([](Node& node) { node.move_to(IBV_QPS_ERR); }); },
  };
  for (const auto& mistake : mistakes) {
    open();
    b_connects();
    QpInfo info = b_qp_info();
    mistake(info);
    a->connect(info, {.timeout = 10, .retries = 2});
    EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  }
}

TEST_F(Failure, APeerThatDestroysItsQpEndsInRetriesExceeded) {
  connect({}, {.timeout = 10});
  synchronize();
  b([](Node& node) { check(ibv_destroy_qp(node.qp), "destroy"); });
  a->word(0) = 1;
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(b_word(0), 0);
}

TEST_F(Failure, DifferentMtusMakeALongMessageInvalid) {
  open();
  b_connects({.mtu = IBV_MTU_1024});
  a->connect(b_qp_info(), {.mtu = IBV_MTU_2048});
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 1024}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 5000}), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Failure, TheErrorStateFlushesInOrderAndTakesLatePosts) {
  connect();
  a->post({.id = 1, .flags = 0});
  a->receive(8, 0, 2);
  a->receive(8, 0, 3);
  ASSERT_EQ(a->move_to(IBV_QPS_ERR), 0);
  a->post({.id = 4, .flags = 0});
  a->receive(8, 0, 5);
  for (uint64_t id = 1; id <= 5; ++id) {
    const ibv_wc flushed = a->poll();
    EXPECT_EQ(std::tuple(flushed.wr_id, flushed.status), std::tuple(id, IBV_WC_WR_FLUSH_ERR));
  }
}

TEST_F(Failure, AListStopsAtItsBadRequest) {
  connect();
  std::array<ibv_send_wr, 3> list{};
  for (size_t index = 0; index < list.size(); ++index) {
    list[index] = {index,
                   index < 2 ? &list[index + 1] : nullptr,
                   nullptr,
                   0,
                   IBV_WR_RDMA_WRITE,
                   IBV_SEND_SIGNALED};
  }
  list[1].opcode = IBV_WR_TSO;
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a->qp, list.data(), &bad), EINVAL);
  EXPECT_EQ(bad, &list[1]);
  EXPECT_EQ(a->poll().wr_id, 0);
  EXPECT_FALSE(a->try_poll());
}

TEST_F(Failure, InlineLengthsAreSummedInFull) {
  connect();
  for (const uint32_t half : {63U, 0x80000001U}) {
    std::array pieces{a->sge(0, half), a->sge(0, half)};
    const auto both = [&](ibv_send_wr& request) {
      request.sg_list = pieces.data();
      request.num_sge = 2;
    };
    EXPECT_EQ(a->try_post({.flags = IBV_SEND_INLINE}, both), EINVAL);
  }
}

TEST_F(Failure, FullQueuesRefuseUntilThereIsRoom) {
  connect({.capacity = {2, 1, 1, 1, 0}});
  a->post({IBV_WR_RDMA_WRITE});
  a->post({IBV_WR_RDMA_WRITE});
  EXPECT_EQ(a->try_post({IBV_WR_RDMA_WRITE}), ENOMEM);
  a->poll();
  EXPECT_EQ(a->try_post({IBV_WR_RDMA_WRITE}), 0);
  EXPECT_EQ(a->try_receive({a->sge(0, 1), a->sge(1, 1)}), EINVAL);
  a->receive(8);
  EXPECT_EQ(a->try_receive({}), ENOMEM);
}

}  // namespace
}  // namespace urnic::test
