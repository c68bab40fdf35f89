// Completion queues and their events, shared receive queues, draining, and the extended API.
#include <fcntl.h>

#include <future>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

class Queues : public Pair {
 protected:
  void b_sends(unsigned flags = 0) {
    ASSERT_EQ(b([=](Node& node) { return node.run({.flags = IBV_SEND_SIGNALED | flags}); }),
              IBV_WC_SUCCESS);
  }

  // Takes a CQ event without acknowledging it.
  bool has_cq_event(std::chrono::milliseconds timeout) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    return is_readable(a->channel->fd, timeout) &&
           ibv_get_cq_event(a->channel, &cq, &context) == 0 && cq == a->cq && context == a.get();
  }
};

TEST_F(Queues, AnArmedCqNotifiesOnce) {
  connect();
  for (int count = 0; count < 3; ++count) a->receive(8);
  b_sends();
  EXPECT_FALSE(has_cq_event(20ms));
  ibv_req_notify_cq(a->cq, 0);
  b_sends();
  EXPECT_TRUE(has_cq_event(20s));
  b_sends();
  fcntl(a->channel->fd, F_SETFL, O_NONBLOCK);
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  EXPECT_EQ(ibv_get_cq_event(a->channel, &cq, &context), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Queues, ArmingForSolicitedIgnoresTheRestButNotErrors) {
  connect();
  for (int count = 0; count < 3; ++count) a->receive(8);
  ibv_req_notify_cq(a->cq, 1);
  b_sends();
  EXPECT_FALSE(has_cq_event(20ms));
  b_sends(IBV_SEND_SOLICITED);
  EXPECT_TRUE(has_cq_event(20s));
  ibv_req_notify_cq(a->cq, 1);
  a->move_to(IBV_QPS_ERR);
  EXPECT_TRUE(has_cq_event(20s));
}

TEST_F(Queues, ModerationWaitsForACountOrAPeriod) {
  connect();
  ibv_modify_cq_attr moderation{IBV_CQ_ATTR_MODERATE, {2, 60'000}};
  ASSERT_EQ(ibv_modify_cq(a->cq, &moderation), 0);
  ibv_req_notify_cq(a->cq, 0);
  const auto start = std::chrono::steady_clock::now();
  a->post({IBV_WR_RDMA_WRITE});
  EXPECT_TRUE(has_cq_event(20s));
  EXPECT_GE(std::chrono::steady_clock::now() - start, 60ms);
  ibv_req_notify_cq(a->cq, 0);
  a->receive(8);
  a->receive(8);
  a->move_to(IBV_QPS_ERR);
  EXPECT_TRUE(has_cq_event(0ms));
}

TEST_F(Queues, DestroyingACqWaitsUntilItsEventsAreAcknowledged) {
  connect();
  ibv_req_notify_cq(a->cq, 0);
  a->post({IBV_WR_RDMA_WRITE});
  ASSERT_TRUE(has_cq_event(20s));
  ibv_destroy_qp(a->qp);
  auto destroyed = std::async(std::launch::async, ibv_destroy_cq, a->cq);
  EXPECT_EQ(destroyed.wait_for(50ms), std::future_status::timeout);
  ibv_ack_cq_events(a->cq, 1);
  EXPECT_EQ(destroyed.get(), 0);
}

TEST_F(Queues, EventsThatWereNotTakenGoWithTheirObject) {
  connect({.shares_receives = true});
  a->move_to(IBV_QPS_ERR);
  ASSERT_TRUE(is_readable(a->context->async_fd, 20s));
  ASSERT_EQ(ibv_destroy_qp(a->qp), 0);
  EXPECT_FALSE(a->try_event());
}

TEST_F(Queues, AQpThatIsDestroyedOrResetTakesOnlyItsOwnCompletions) {
  for (const bool destroys : {true, false}) {
    Node node;
    const std::array qps{node.qp, node.create_qp()};
    for (uint64_t id = 0; id < 6; ++id) {
      node.qp = qps.at(id % 2);
      node.connect(node.qp_info(), {}, IBV_QPS_INIT);
      ASSERT_EQ(node.move_to(IBV_QPS_ERR), 0);
      id < 4 ? node.receive(8, 0, id) : node.post({.id = id});
    }
    ASSERT_EQ(destroys ? ibv_destroy_qp(node.qp) : node.move_to(IBV_QPS_RESET), 0);
    std::array<ibv_wc, 6> left{};
    ASSERT_EQ(ibv_poll_cq(node.cq, left.size(), left.data()), 3);
    EXPECT_EQ(std::tuple(left[0].wr_id, left[1].wr_id, left[2].wr_id), std::tuple(0, 2, 4));
  }
}

TEST_F(Queues, AnOverrunIsReportedAndKeepsWhatFitted) {
  connect({.cq_entries = 3});
  for (int count = 0; count < 4; ++count) a->post({IBV_WR_RDMA_WRITE});
  EXPECT_EQ(a->event(), IBV_EVENT_CQ_ERR);
  EXPECT_EQ(a->event(), IBV_EVENT_QP_FATAL);
  std::array<ibv_wc, 8> completions{};
  EXPECT_EQ(ibv_poll_cq(a->cq, 8, completions.data()), 3);
  EXPECT_LT(ibv_poll_cq(a->cq, 8, completions.data()), 0);
}

TEST_F(Queues, ResizingACqKeepsItsCompletions) {
  connect({.cq_entries = 4});
  a->move_to(IBV_QPS_ERR);
  for (uint64_t id = 0; id < 3; ++id) a->receive(8, 0, id);
  EXPECT_EQ(ibv_resize_cq(a->cq, 1), EINVAL);
  ASSERT_EQ(ibv_resize_cq(a->cq, 100), 0);
  for (uint64_t id = 3; id < 100; ++id) a->receive(8, 0, id);
  for (uint64_t id = 0; id < 100; ++id) ASSERT_EQ(a->poll().wr_id, id);
}

TEST_F(Queues, AnSrqServesManyQpsAndReportsItsLimit) {
  connect({.capacity = {8, 4, 1, 1, 0}, .shares_receives = true});
  for (uint64_t id = 0; id < 4; ++id) a->receive(8, 0, id);
  ibv_srq_attr attributes{3, 0, 3};
  EXPECT_EQ(ibv_modify_srq(a->srq, &attributes, IBV_SRQ_MAX_WR), EINVAL);
  attributes.max_wr = 15;
  ASSERT_EQ(ibv_modify_srq(a->srq, &attributes, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT), 0);
  b_sends();
  EXPECT_EQ(a->poll().wr_id, 0);
  EXPECT_FALSE(a->try_event());

  a->qp = a->create_qp();
  b([](Node& node) { node.qp = node.create_qp(); });
  b_connects();
  a->connect(b_qp_info());
  b_sends();
  const ibv_wc second = a->poll();
  EXPECT_EQ(std::tuple(second.wr_id, second.qp_num), std::tuple(1, a->qp->qp_num));
  EXPECT_EQ(a->event(), IBV_EVENT_SRQ_LIMIT_REACHED);
  ASSERT_EQ(ibv_query_srq(a->srq, &attributes), 0);
  EXPECT_EQ(std::tuple(attributes.max_wr, attributes.srq_limit), std::tuple(15, 0));
  EXPECT_EQ(ibv_destroy_srq(a->srq), EBUSY);

  a->move_to(IBV_QPS_ERR);
  EXPECT_EQ(a->event(), IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_FALSE(a->try_poll());
}

TEST_F(Queues, SqdFinishesWhatHasBegunAndHoldsTheRest) {
  connect();
  a->post({.id = 1});
  ibv_qp_attr drain{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(ibv_modify_qp(a->qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  a->post({.opcode = IBV_WR_RDMA_WRITE, .id = 2});
  EXPECT_FALSE(a->try_event());
  b_receives(8);
  EXPECT_EQ(a->event(), IBV_EVENT_SQ_DRAINED);
  EXPECT_EQ(a->poll().wr_id, 1);
  EXPECT_FALSE(a->try_poll());
  ASSERT_EQ(a->move_to(IBV_QPS_RTS), 0);
  EXPECT_EQ(a->poll().wr_id, 2);
}

TEST_F(Queues, ABatchIsPostedWholeOrNotAtAll) {
  connect({.send_ops = IBV_QP_EX_WITH_RDMA_WRITE});
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(a->qp);
  const auto build = [&](size_t second_length) {
    std::array<uint8_t, 128> bytes{};
    ibv_wr_start(qp);
    for (const uint64_t index : {0, 1}) {
      fill_pattern(bytes, index);
      qp->wr_id = index;
      qp->wr_flags = IBV_SEND_SIGNALED;
      ibv_wr_rdma_write(qp, a->peer.rkey, a->peer.address + 100 * index);
      ibv_wr_set_inline_data(qp, bytes.data(), index == 0 ? 64 : second_length);
    }
  };
  build(64);
  ibv_wr_abort(qp);
  build(125);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  EXPECT_FALSE(a->try_poll());
  build(64);
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  EXPECT_EQ(a->poll().wr_id, 0);
  EXPECT_EQ(a->poll().wr_id, 1);
  EXPECT_TRUE(b_holds(0, 64, 0) && b_holds(100, 64, 1));

  a->setup.type = IBV_QPT_UD;
  EXPECT_THROW(a->create_qp(), std::system_error);
}

TEST_F(Queues, ExtendedPollingGivesEachCompletionOnceWithItsTime) {
  open();
  ibv_cq_init_attr_ex wanted{
      .cqe = 4,
      .channel = a->channel,
      .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  ibv_cq_ex* cq = check(ibv_create_cq_ex(a->context, &wanted), "ibv_create_cq_ex");
  a->cq = ibv_cq_ex_to_cq(cq);
  a->qp = a->create_qp();
  b_connects();
  a->connect(b_qp_info());
  const auto clock = [&] {
    ibv_values_ex values{IBV_VALUES_MASK_RAW_CLOCK};
    check(ibv_query_rt_values_ex(a->context, &values), "ibv_query_rt_values_ex");
    return static_cast<uint64_t>(values.raw_clock.tv_nsec);
  };
  const uint64_t before = clock();
  a->post({.opcode = IBV_WR_RDMA_READ, .length = 12, .id = 9});
  ibv_poll_cq_attr none{};
  ASSERT_TRUE(a->wait_on_cq([&] { return ibv_start_poll(cq, &none) == 0; }, 20s));
  EXPECT_EQ(std::tuple(cq->wr_id, ibv_wc_read_opcode(cq), ibv_wc_read_byte_len(cq)),
            std::tuple(9, IBV_WC_RDMA_READ, 12));
  EXPECT_GT(ibv_wc_read_completion_ts(cq), before);
  EXPECT_LT(ibv_wc_read_completion_ts(cq), clock());
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
  EXPECT_EQ(ibv_start_poll(cq, &none), ENOENT);
}

}  // namespace
}  // namespace urnic::test
