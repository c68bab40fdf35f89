// Completion by wait, callback and coroutine, and how a node starts and closes.
#include <poll.h>

#include <atomic>
#include <thread>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

bool is_readable(int descriptor, int timeout_ms) {
  pollfd watched{descriptor, POLLIN, 0};
  return poll(&watched, 1, timeout_ms) == 1;
}

Task pass_number(Node& node, int number, int& received) {
  const auto receiving = node.receive({}, bytes_of(received));
  EXPECT_TRUE(co_await node.send(node.rank(), 0, bytes_of(number)));
  EXPECT_EQ((co_await receiving).bytes, sizeof number);
}

Task pass_twice_and_throw(Node& node, int& received) {
  co_await pass_number(node, 1, received);
  co_await pass_number(node, received + 1, received);
  node.send(node.size(), 0, {});
}

TEST(AloneCompletion, CoroutinesAwaitOperationsAndEachOther) {
  Node node = Node::join();
  int received = 0;
  const Task task = pass_twice_and_throw(node, received);
  EXPECT_FALSE(task.done());
  EXPECT_EQ(status_thrown_by([&] { node.run(task); }), Status::invalid);
  EXPECT_EQ(received, 2);
}

TEST(AloneCompletion, ACallbackNeverRunsInsideTheCallThatAskedForIt) {
  Node node = Node::join();
  node.reach(0).value();
  int calls = 0;
  const auto count = [&](const Result&) { ++calls; };
  const auto flush = node.flush().then(count).then(count);
  const auto send = node.send(0, 0, {}).then(count);
  const auto probe = node.probe({.tag = 1}).then(count);
  probe.cancel();
  probe.cancel();
  EXPECT_EQ(calls, 0);
  EXPECT_FALSE(flush.done() || send.done() || probe.done());
  EXPECT_EQ(node.progress(), 3U);
  flush.then(count).cancel();
  EXPECT_EQ(calls, 4);
  node.progress();
  EXPECT_EQ(calls, 5);
  EXPECT_EQ(flush.wait().status, Status::ok);
}

TEST(AloneCompletion, ACallbackThatThrowsOrWaitsLosesNothing) {
  Node node = Node::join();
  node.flush().then([&](const Result&) { node.barrier().value(); });
  const auto next = node.flush();
  EXPECT_EQ(status_thrown_by([&] { next.value(); }), Status::invalid);
  EXPECT_TRUE(next.wait());
  node.quiescence().value();
}

TEST(AloneCompletion, ADeadlinePassesNoSoonerThanItShould) {
  Node node = Node::join();
  const auto endless = node.receive({}, {}).within(Clock::duration::max());
  const auto start = Clock::now();
  EXPECT_EQ(node.receive({}, {}).within(20ms).wait().status, Status::timed_out);
  EXPECT_GE(Clock::now() - start, 20ms);
  EXPECT_FALSE(endless.done());
}

TEST(AloneCompletion, ClosingCompletesWhatIsPending) {
  Node node = Node::join();
  const Data data(100'000);
  std::vector<Status> seen;
  const auto note = [&](const Result& result) { seen.push_back(result.status); };
  node.reach(0).value();
  node.receive({.tag = 1}, {}).then(note);
  node.probe({.from = 0, .tag = 1}).then(note);
  node.send(0, 2, data).then(note);
  node.lend_source(data).used.then(note);
  node.close();
  EXPECT_EQ(seen, std::vector(4, Status::closed));
  EXPECT_EQ(status_thrown_by([&] { node.barrier(); }), Status::closed);
  EXPECT_EQ(status_thrown_by([&] { node.run_until([] { return false; }); }), Status::closed);
}

TEST(Completion, AnEventLoopNeedsOnlyTheDescriptor) {
  on_ranks(2, [](Node& node) {
    const int descriptor = node.descriptor();
    EXPECT_FALSE(is_readable(descriptor, 0));
    const Rank peer = 1 - node.rank();
    Data buffer(100'000);
    for (size_t round = 0; round < 10; ++round) {
      const auto sent = node.send(peer, 0, pattern(buffer.size(), round));
      const auto received = node.receive({}, buffer);
      const auto timed = node.probe({.tag = 1}).within(1ms);
      const auto quiet = node.quiescence();
      while (!sent.done() || !received.done() || !timed.done() || !quiet.done()) {
        ASSERT_TRUE(is_readable(descriptor, 60'000));
        EXPECT_GT(node.progress(), 0U);
      }
      EXPECT_TRUE(holds_pattern(buffer, round));
    }
    EXPECT_FALSE(is_readable(descriptor, 0));
  });
}

TEST(Completion, ARankThatComputesStillServesItsPeers) {
  on_ranks(2, {.mode = Mode::network}, [](Node& node) {
    alignas(8) uint64_t flag = 0;
    Data data = pattern_copy(100'000, node.rank());
    const Region flag_region = node.region(bytes_of(flag), {Registration::never});
    const Region region = node.region(data, {Registration::on_demand});
    const auto remotes = from_rank(node, 0, std::array{flag_region.remote(), region.remote()});
    if (node.rank() == 0) {
      while (std::atomic_ref(flag).load() == 0) std::this_thread::sleep_for(1ms);
    } else {
      EXPECT_TRUE(node.get(remotes[1], data).value().reversed);
      EXPECT_EQ(node.send(0, 0, data).within(1ms).wait().status, Status::timed_out);
      node.exchange(remotes[0], 1).value();
    }
    EXPECT_TRUE(holds_pattern(data, 0));
  });
}

TEST(Leaving, WhatWasSentArrivesAndTheRestFails) {
  on_leaving_ranks(2, {}, [](Node& node) {
    constexpr int messages = 100;
    node.barrier().value();
    if (node.rank() == 1) {
      for (int number = 0; number < messages; ++number) node.send(0, 0, bytes_of(number)).value();
      return;
    }
    EXPECT_EQ(node.receive({.from = 1, .tag = 1}, {}).wait().status, Status::peer_failed);
    EXPECT_EQ(node.failure(1), "it left the job");
    for (int expected = 0, number = 0; expected < messages; ++expected) {
      node.receive({.from = 1}, bytes_of(number)).value();
      EXPECT_EQ(number, expected);
    }
    EXPECT_EQ(node.send(1, 0, {}).wait().status, Status::peer_failed);
    EXPECT_EQ(node.barrier().wait().peer, 1);
  });
}

TEST(Starting, ConnectionsAreMadeOnFirstUse) {
  on_ranks(4, [](Node& node) {
    if (node.rank() == 3) {
      EXPECT_EQ(node.usage().connections, 0U);
      node.reach(2).value();
      EXPECT_EQ(node.usage().connections, 1U);
      node.send(2, 0, {}).value();
    }
    // Ranks 0 and 2 wait, since their final quiescence could connect to rank 3 too early.
    if (node.rank() == 2) node.receive({}, {}).value();
    if (node.rank() == 2) node.send(0, 0, {}).value();
    if (node.rank() == 0) node.receive({}, {}).value();
  });
}

TEST(AloneStarting, BadOptionsAndAddressesAreNamed) {
  const auto error_text = [](const std::function<void()>& action) -> std::string {
    try {
      action();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(error_text([] { Node::join({.eager_bytes = 65537}); }),
            "Options::eager_bytes is 65537, not from 0 to 65536");
  EXPECT_EQ(error_text([] { Node::join_workers(0); }),
            "the number of workers is 0, not from 1 to 1024");
  EXPECT_EQ(error_text([] { Node::listen("127.0.0.1:70000", 2); }),
            "'127.0.0.1:70000' is not HOST:PORT, with a port from 1 to 65535");
  const std::string endpoint = "@urnic-test-" + std::to_string(getpid());
  EXPECT_EQ(error_text([&] { Node::listen(endpoint, 3, {.join_timeout = 10ms}); }),
            "only 1 of 3 processes came to " + endpoint + " in time");
  EXPECT_EQ(error_text([&] { Node::connect(endpoint, {.join_timeout = 10ms}); }),
            "cannot reach " + endpoint + ": Connection refused");
}

}  // namespace
}  // namespace urnic::zerocopy::test
