// The adapter inside a program's process, and peers that sleep, spin, stop, die, fork and exec.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

using Process = TwoProcesses;

auto count_entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

int status_of_child(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

TEST_F(Process, AWriteReachesATargetThatSpinsOnItsLastWord) {
  connect();
  constexpr uint32_t length = 200'000;
  constexpr uint64_t rounds = 50;
  b.start([](Node& node) {
    for (uint64_t round = 1; round <= rounds; ++round) {
      while (std::atomic_ref(node.word(length)).load() != round) continue;
      check(has_pattern(node.bytes(0, length), round) ? 0 : EPROTO,
            "the bytes before the last word");
      check(node.run({}), "the answer");
    }
  });
  for (uint64_t round = 1; round <= rounds; ++round) {
    fill_pattern(a->bytes(0, length), round);
    a->word(length) = round;
    a->receive(8, 0x80000);
    a->post({.opcode = IBV_WR_RDMA_WRITE, .length = length + 8, .flags = 0});
    ASSERT_EQ(a->poll().opcode, IBV_WC_RECV);
  }
  b.finish();
}

TEST_F(Process, AnIdleAdapterDoesNotRun) {
  connect();
  synchronize();
  std::this_thread::sleep_for(200ms);
  const auto wake_ups = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return std::pair(usage.ru_nvcsw, std::clock());
  };
  const auto [switches, time] = wake_ups();
  std::this_thread::sleep_for(300ms);
  // ThreadSanitizer's own thread wakes ten times a second.
  EXPECT_LE(wake_ups().first - switches, 6);
  EXPECT_LT(wake_ups().second - time, CLOCKS_PER_SEC / 30);
}

TEST_F(Process, QpsCostNoDescriptorsAndClosingLeavesNothing) {
  const auto at_first = count_entries("/proc/self/fd");
  connect();
  synchronize();
  const auto with_one = count_entries("/proc/self/fd");
  for (int count = 0; count < 50; ++count) {
    a->qp = a->create_qp();
    b([](Node& node) { node.qp = node.create_qp(); });
    b_connects();
    a->connect(b_qp_info());
    synchronize();
  }
  EXPECT_EQ(count_entries("/proc/self/fd"), with_one);
  a.reset();
  EXPECT_EQ(count_entries("/proc/self/fd"), at_first);
}

TEST_F(Process, RunningOutOfDescriptorsWhileOpeningIsAnError) {
  b.open({});
  const auto body = [] {
    ibv_device* device = ibv_get_device_list(nullptr)[0];
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    // The sanitizers need some of their own.
    const auto first = static_cast<rlim_t>(count_entries("/proc/self/fd")) + 2;
    for (limit.rlim_cur = first; limit.rlim_cur < first + 30; ++limit.rlim_cur) {
      setrlimit(RLIMIT_NOFILE, &limit);
      if (ibv_open_device(device) != nullptr) return limit.rlim_cur > first ? 0 : 1;
    }
    return 2;
  };
  EXPECT_EQ(status_of_child(body), 0);
}

TEST_F(Process, AKilledPeerEndsInRetriesExceeded) {
  connect({}, {.timeout = 10});
  synchronize();
  a->post({});
  kill(b.pid(), SIGKILL);
  EXPECT_EQ(a->poll().status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Process, APeerThatExecsIsNotWrittenTo) {
  connect({}, {.timeout = 10});
  synchronize();
  b.start([](Node&) { execlp("env", "env", "-i", "sleep", "60", nullptr); });
  EXPECT_THROW(b.finish(), std::runtime_error);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(Process, AStoppedPeerOnlyMakesUsWait) {
  connect({}, {.timeout = 10, .retries = 1});
  b_receives(8);
  kill(b.pid(), SIGSTOP);
  waitpid(b.pid(), nullptr, WUNTRACED);
  a->post({});
  EXPECT_FALSE(a->try_poll(200ms));
  kill(b.pid(), SIGCONT);
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
}

class ReceiverExit : public TwoProcesses, public testing::WithParamInterface<int> {};

TEST_P(ReceiverExit, TheSenderSucceedsThoughTheReceiverGoesAtOnce) {
  connect({}, {.timeout = 16, .retries = 1});
  b_receives(8);
  b.start([how = GetParam()](Node& node) {
    node.poll();
    if (how == 0) ibv_destroy_qp(node.qp);
    if (how == 1) _exit(0);
    if (how == 2) raise(SIGKILL);
  });
  // After this pause the receiver takes the message in its own poll, and delays the ACK.
  std::this_thread::sleep_for(20ms);
  a->post({});
  EXPECT_EQ(a->poll().status, IBV_WC_SUCCESS);
}

INSTANTIATE_TEST_SUITE_P(ByDestroyExitAndKill, ReceiverExit, testing::Range(0, 3));

TEST_F(Process, AForkedChildHarmsNeitherItsParentNorItself) {
  connect();
  synchronize();
  fill_pattern(a->bytes(0, 4096), 1);
  b_fills(0, 4096, 2);
  std::array<int, 2> ends{};
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
  const Stream parent(ends[0]);
  const Stream child(ends[1]);
  const pid_t pid = fork();
  if (pid == 0) {
    child.get<char>();
    const bool is_intact = has_pattern(a->bytes(0, 4096), 1) && a->try_post({}) == EIO;
    ibv_destroy_qp(a->qp);
    a = std::make_unique<Node>();
    a->connect(a->qp_info());
    _exit(is_intact && a->run({IBV_WR_RDMA_WRITE, 8, 8}) == IBV_WC_SUCCESS ? 0 : 1);
  }
  EXPECT_EQ(b([](Node& node) { return node.run({IBV_WR_RDMA_WRITE, 4096}); }), IBV_WC_SUCCESS);
  parent.put('.');
  int status = -1;
  waitpid(pid, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(has_pattern(a->bytes(0, 4096), 2));
  synchronize();
}

TEST_F(Process, NothingLandsAfterDeregistrationReturns) {
  connect({.buffer_bytes = 8 << 20});
  b.start([](Node& node) {
    std::ranges::fill(node.bytes(0, 8 << 20), 1);
    while (node.run({IBV_WR_RDMA_WRITE, 8 << 20}) == IBV_WC_SUCCESS) continue;
  });
  ASSERT_TRUE(eventually([&] { return std::atomic_ref(a->word((8 << 20) - 8)).load() != 0; }));
  ASSERT_EQ(ibv_dereg_mr(a->mr), 0);
  madvise(a->buffer, 8 << 20, MADV_DONTNEED);
  b.finish();
  EXPECT_TRUE(is_zero(a->bytes(0, 8 << 20)));
}

TEST_F(Process, TheAdapterTakesNoSignalAndLeavesNoChild) {
  const auto body = [] {
    // A fabric of its own makes this process start a daemon.
    setenv("URNIC_FABRIC", ("signals " + std::to_string(getpid())).c_str(), 1);
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    const Node node;
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    kill(getpid(), SIGUSR1);
    std::this_thread::sleep_for(20ms);
    sigpending(&signals);
    const bool childless = waitpid(-1, nullptr, WNOHANG | __WALL) < 0;
    return childless && sigismember(&signals, SIGUSR1) == 1 && sigismember(&signals, SIGCHLD) == 0
               ? 0
               : 1;
  };
  EXPECT_EQ(status_of_child(body), 0);
}

}  // namespace
}  // namespace urnic::test
