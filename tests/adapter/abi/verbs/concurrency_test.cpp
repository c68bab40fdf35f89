// Threads with their own CQs, stopped peers, and programs that live on completion events.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <future>
#include <thread>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

using Concurrency = Pair;
using LocalPeer = TwoProcesses;

void join(Node& one, Node& other) {
  const QpInfo first = one.qp_info();
  one.connect(other.qp_info());
  other.connect(first);
}

void stop(pid_t process) {
  kill(process, SIGSTOP);
  waitpid(process, nullptr, WUNTRACED);
}

// Waits as an event loop does, and requires each readable descriptor to hold an event.
ibv_wc await_through_descriptor(const Node& node) {
  for (ibv_wc wc{};;) {
    check(ibv_req_notify_cq(node.cq, 0), "ibv_req_notify_cq");
    if (ibv_poll_cq(node.cq, 1, &wc) == 1) return wc;
    check(is_readable(node.channel->fd, 20s) ? 0 : ETIMEDOUT, "waiting for an event");
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    check(ibv_get_cq_event(node.channel, &cq, &context), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
  }
}

void exchange_on_events(Node& node, uint64_t rounds, bool starts) {
  fcntl(node.channel->fd, F_SETFL, O_NONBLOCK);
  uint64_t sent = 0;
  uint64_t received = 0;
  const auto await = [&](const uint64_t& count, uint64_t wanted) {
    while (count < wanted) {
      const ibv_wc wc = await_through_descriptor(node);
      check(wc.status, "a completion");
      ++(wc.opcode == IBV_WC_RECV ? received : sent);
    }
  };
  for (uint64_t round = 1; round <= rounds; ++round) {
    if (!starts) await(received, round);
    node.receive(8, 64);
    node.post({});
    await(sent, round);
    if (starts) await(received, round);
  }
}

TEST_F(Concurrency, MoreThreadsThanShardsKeepTheirMessagesApart) {
  constexpr uint64_t rounds = 300;
  std::deque<Node> nodes(24);
  std::vector<std::future<uint64_t>> intact;
  for (size_t index = 0; index < nodes.size(); index += 2) {
    join(nodes[index], nodes[index + 1]);
    intact.push_back(std::async(std::launch::async, [&, index] {
      const Node& from = nodes[index];
      const Node& to = nodes[index + 1];
      uint64_t count = 0;
      for (uint64_t seed = index * rounds; seed < (index + 1) * rounds; ++seed) {
        const auto length = static_cast<uint32_t>(1 + seed * 37 % 9000);
        fill_pattern(from.bytes(0, length), seed);
        to.receive(length);
        if (from.run({.length = length}) == IBV_WC_SUCCESS && to.poll().byte_len == length &&
            has_pattern(to.bytes(0, length), seed)) {
          ++count;
        }
        // These take the adapter's lock, and void what the other threads know of their keys.
        if (seed % 50 == 0) ibv_dereg_mr(from.register_memory(from.buffer, 64));
      }
      return count;
    }));
  }
  for (std::future<uint64_t>& each : intact) EXPECT_EQ(each.get(), rounds);
}

TEST_F(Concurrency, AQpMayJoinCqsThatOtherQpsHaveUsed) {
  open({.shares_receives = true});
  ibv_cq* const second = ibv_create_cq(a->context, 16, nullptr, nullptr, 0);
  ibv_qp_init_attr wanted{nullptr, second, second, nullptr, a->setup.capacity, IBV_QPT_RC};
  ASSERT_NE(ibv_create_qp(a->pd, &wanted), nullptr);
  wanted.send_cq = a->cq;
  wanted.srq = a->srq;
  a->qp = ibv_create_qp(a->pd, &wanted);
  b_connects();
  a->connect(b_qp_info());
  for (uint64_t round = 1; round <= 20; ++round) {
    a->receive(8, 0, round);
    b_receives(8);
    ASSERT_EQ(a->run({}), IBV_WC_SUCCESS);
    ASSERT_EQ(b_polls().status, IBV_WC_SUCCESS);
    ASSERT_EQ(b([](Node& node) { return node.run({}); }), IBV_WC_SUCCESS);
    ibv_wc wc{};
    ASSERT_TRUE(eventually([&] { return ibv_poll_cq(second, 1, &wc) == 1; }));
    EXPECT_EQ(wc.wr_id, round);
  }
}

// A word of these sizes lands in one store, so the reader sees only the two values that are
// written.
TEST_F(LocalPeer, AnAlignedWordIsNeverSeenHalfWritten) {
  connect();
  synchronize();
  for (const uint32_t size : {2U, 4U, 8U}) {
    std::ranges::fill(a->bytes(0, 128), 0);
    b.start([size](Node& node) {
      node.word(8) = UINT64_MAX;
      for (uint64_t turn = 1; turn <= 20'000; ++turn) {
        const unsigned flags = turn % 32 == 0 ? unsigned{IBV_SEND_SIGNALED} : 0U;
        node.post({IBV_WR_RDMA_WRITE, size, turn % 2 * 8, 0, turn, flags});
        if (flags != 0) check(node.poll().status, "a WRITE");
      }
      check(node.run({IBV_WR_RDMA_WRITE, 8, 8, 64}), "the last WRITE");
    });
    int torn = 0;
    EXPECT_TRUE(eventually([&] {
      for (int look = 0; look < 1000; ++look) {
        const uint64_t seen = std::atomic_ref(a->word(0)).load();
        torn += seen != 0 && seen != UINT64_MAX >> (64 - 8 * size) ? 1 : 0;
      }
      return std::atomic_ref(a->word(64)).load() != 0;
    }));
    b.finish();
    EXPECT_EQ(torn, 0) << size;
  }
}

TEST_F(LocalPeer, ARequestCompletesBeforeItsReplyOnAnyCores) {
  constexpr int rounds = 200;
  connect();
  cpu_set_t all;
  sched_getaffinity(0, sizeof all, &all);
  cpu_set_t one{};
  CPU_SET(static_cast<size_t>(sched_getcpu()), &one);
  for (const cpu_set_t& cores : {one, all}) {
    for (const pid_t process : {0, b.pid()}) sched_setaffinity(process, sizeof cores, &cores);
    b_receives(8);
    b.start([](Node& node) {
      for (int round = 0; round < rounds; ++round) {
        while (node.poll().opcode != IBV_WC_RECV) continue;
        node.receive(8);
        node.post({});
      }
    });
    int inverted = 0;
    for (int round = 0; round < rounds; ++round) {
      a->receive(8);
      a->post({});
      inverted += a->poll().opcode == IBV_WC_RECV ? 1 : 0;
      a->poll();
    }
    b.finish();
    EXPECT_EQ(inverted, 0);
  }
}

TEST_F(LocalPeer, AnEventLoopGetsAnEventEachTimeThatItsDescriptorIsReadable) {
  constexpr uint64_t rounds = 2000;
  connect();
  synchronize();
  a->receive(8, 64);
  b_receives(8, 64);
  b.start([](Node& node) { exchange_on_events(node, rounds, false); });
  EXPECT_NO_THROW(exchange_on_events(*a, rounds, true));
  b.finish();
}

TEST_F(LocalPeer, ARequestIsServedThoughTheEventLoopOfItsTargetHasStalled) {
  connect();
  synchronize();
  a->receive(8, 64);
  b_receives(8, 64);
  b.start([](Node& node) {
    exchange_on_events(node, 100, false);
    ibv_req_notify_cq(node.cq, 0);
  });
  exchange_on_events(*a, 100, true);
  b.finish();
  EXPECT_EQ(a->run({}), IBV_WC_SUCCESS);
}

TEST_F(LocalPeer, OneThatIsStoppedInACopyHoldsUpOnlyTheThreadThatFreesItsRegion) {
  constexpr uint32_t length = 8 << 20;
  connect({.buffer_bytes = length});
  Node one;
  Node other;
  join(one, other);
  b.start([](Node& node) {
    std::ranges::fill(node.bytes(0, length), 1);
    while (node.run({IBV_WR_RDMA_WRITE, length}) == IBV_WC_SUCCESS) continue;
  });
  ASSERT_TRUE(eventually([&] { return std::atomic_ref(a->word(length - 8)).load() != 0; }));
  std::this_thread::sleep_for(30ms);
  stop(b.pid());
  auto freed = std::async(std::launch::async, [&] { return ibv_dereg_mr(a->mr); });
  std::this_thread::sleep_for(30ms);
  auto worked = std::async(std::launch::async, [&] {
    return ibv_dereg_mr(one.register_memory(one.buffer, 64)) == 0 &&
           one.run({IBV_WR_RDMA_WRITE}) == IBV_WC_SUCCESS;
  });
  EXPECT_EQ(worked.wait_for(10s), std::future_status::ready);
  kill(b.pid(), SIGCONT);
  EXPECT_TRUE(worked.get());
  EXPECT_EQ(freed.get(), 0);
  b.finish();
}

// Regions that it has mapped come on top.
TEST_F(LocalPeer, ItTakesAtMost8MiBOfAddressSpace) {
  open();
  const auto mapped_by_urnic = [] {
    size_t bytes = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("urnic-noticeboard") == std::string::npos &&
          line.find("urnic-channel") == std::string::npos)
        continue;
      size_t dash = 0;
      const size_t begin = std::stoul(line, &dash, 16);
      bytes += std::stoul(line.substr(dash + 1), nullptr, 16) - begin;
    }
    return bytes;
  };
  const size_t before = mapped_by_urnic();
  b_connects();
  a->connect(b_qp_info());
  synchronize();
  ASSERT_EQ(b([](Node& node) { return node.run({IBV_WR_RDMA_WRITE}); }), IBV_WC_SUCCESS);
  EXPECT_LE(mapped_by_urnic() - before, size_t{8} << 20);
}

TEST_F(LocalPeer, ItsRegionsAreReachedHoweverManyItHas) {
  connect();
  synchronize();
  const Target last = b([](Node& node) {
    for (int count = 0; count < 5000; ++count) node.register_memory(node.buffer, 8);
    return target_of(node.register_memory(node.buffer, 4096));
  });
  fill_pattern(a->bytes(0, 4096), 7);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 4096}, with_target(last)), IBV_WC_SUCCESS);
  synchronize();
  EXPECT_TRUE(b_holds(0, 4096, 7));
}

TEST_F(LocalPeer, DatagramsToOneThatHasExitedDoNotBlock) {
  constexpr long count = 2000;
  connect({.type = IBV_QPT_UD});
  ASSERT_EQ(a->run({}), IBV_WC_SUCCESS);
  kill(b.pid(), SIGKILL);
  b.reap();
  const auto sleeps = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  const long before = sleeps();
  for (long sent = 0; sent < count; ++sent) {
    a->post({});
    ibv_wc wc{};
    ASSERT_TRUE(eventually([&] { return ibv_poll_cq(a->cq, 1, &wc) == 1; }));
  }
  EXPECT_LT(sleeps() - before, count / 2);
}

}  // namespace
}  // namespace urnic::test
