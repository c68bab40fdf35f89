// Rate limits, and QPs that share a path.
#include <sys/wait.h>

#include <utility>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

using Clock = std::chrono::steady_clock;

int limit_rate(const Node& node, uint32_t kbps) {
  ibv_qp_rate_limit_attr limit{.rate_limit = kbps};
  return ibv_modify_qp_rate_limit(node.qp, &limit);
}

TEST_F(Pair, ARateLimitHoldsEachServiceBack) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    connect({.type = type});
    ASSERT_EQ(limit_rate(*a, 8000), 0);
    const auto start = Clock::now();
    for (int count = 0; count < 27; ++count) {
      b_receives(4096);
      a->post({.length = 4000});
    }
    for (int count = 0; count < 27; ++count) ASSERT_EQ(a->poll().status, IBV_WC_SUCCESS);
    EXPECT_GE(Clock::now() - start, 100ms);
  }
}

TEST_F(Pair, ASlowRateCostsNoRetriesAndCanBeLifted) {
  connect({}, {.timeout = 10, .retries = 0});
  synchronize();
  ASSERT_EQ(limit_rate(*a, 1), 0);
  a->post({IBV_WR_RDMA_WRITE, 100'000});
  EXPECT_FALSE(a->try_poll(100ms));

  ibv_qp_attr values{};
  ibv_qp_init_attr initial{};
  ASSERT_EQ(ibv_query_qp(a->qp, &values, IBV_QP_RATE_LIMIT, &initial), 0);
  EXPECT_EQ(values.rate_limit, 1);
  values.rate_limit = 0;
  ASSERT_EQ(ibv_modify_qp(a->qp, &values, IBV_QP_RATE_LIMIT), 0);
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
}

TEST_F(Pair, ARateLimitNeedsARunningQpAndARateThatTheLinkHas) {
  open();
  EXPECT_EQ(limit_rate(*a, 1000), EINVAL);
  connect();
  ibv_device_attr_ex device{};
  ASSERT_EQ(ibv_query_device_ex(a->context, nullptr, &device), 0);
  EXPECT_EQ(limit_rate(*a, device.packet_pacing_caps.qp_rate_limit_max), 0);
  EXPECT_EQ(limit_rate(*a, device.packet_pacing_caps.qp_rate_limit_max + 1), EINVAL);
}

// Stopping the peer lets the whole backlog queue up before any of it is served.
TEST_F(TwoProcesses, ABulkQpCannotStarveASmallOne) {
  constexpr int backlog = 10'000;
  // On memory that we could map, nothing would queue.
  connect({.capacity = {backlog, 1, 1, 1, 0}, .access = full_access | IBV_ACCESS_ON_DEMAND});
  synchronize();
  ibv_qp* const bulk = std::exchange(a->qp, a->create_qp());
  b([](Node& node) { node.qp = node.create_qp(); });
  b_connects();
  a->connect(b_qp_info());
  synchronize();

  kill(b.pid(), SIGSTOP);
  waitpid(b.pid(), nullptr, WUNTRACED);
  ibv_qp* const small = std::exchange(a->qp, bulk);
  for (int count = 0; count < backlog; ++count) {
    a->post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .flags = 0, .compare_add = 1});
  }
  a->qp = small;
  a->post({IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 64});
  kill(b.pid(), SIGCONT);
  ASSERT_EQ(a->poll().status, IBV_WC_SUCCESS);
  const uint64_t served_before = a->word(64);
  EXPECT_LT(served_before, backlog / 10);
}

}  // namespace
}  // namespace urnic::test
