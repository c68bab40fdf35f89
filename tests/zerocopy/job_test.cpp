// Tests that need real processes: ranks that die, floods, and bootstrap by address. Each test is
// run alone, in the job that tests/system/test_zerocopy.py starts for it.
#include <malloc.h>

#include <csignal>
#include <thread>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

constexpr size_t job_bytes = 4 << 20;
constexpr Handler<> job_handler{1};

// On one host, with rank 0 as the root and a fan-out of 2, this rank is the parent of 3 and 4.
constexpr Rank inner = 1;

void die() { raise(SIGKILL); }

// Synchronises the surviving ranks by messages, since a barrier fails once a rank has died.
void gather_survivors(Node& node, Rank first, Rank dead) {
  for (const bool is_arrival : {true, false}) {
    for (Rank rank = 0; rank < node.size(); ++rank) {
      if (rank == first || rank == dead || (node.rank() != first && node.rank() != rank)) continue;
      const Rank other = node.rank() == first ? rank : first;
      (node.rank() == rank) == is_arrival ? void(node.send(other, 9, {}).value())
                                          : void(node.receive({other, 9}, {}).value());
    }
  }
}

enum class Stage { before, offered, relaying };

void broadcast_past_a_death(Stage stage) {
  on_leaving_ranks(processes(), {.chunk_bytes = 4096, .local_fan_out = 2}, [&](Node& node) {
    Data buffer(job_bytes);
    int copies = 0;
    std::optional<Offer<>> held;
    bool root_knows = false;
    const auto post = [&](Offer<> offer) {
      if (node.rank() == 2 && !root_knows) return void(held = std::move(offer));
      if (node.rank() == inner && stage == Stage::offered) die();
      // Rank 3's parent is forwarding chunks, and cannot finish before rank 3 has posted.
      if (node.rank() == 3 && stage == Stage::relaying && copies == 0) node.send(inner, 1, {});
      offer.post({buffer});
    };
    node.handle(job_handler, post,
                [&](const Call<>& call) { copies += holds_pattern(call.buffers[0], copies); });
    if (node.rank() == inner && stage == Stage::before) die();

    // Rank 2 posts late, so that the root keeps the source until it has detected the death.
    if (node.rank() == 0) node.probe({inner, 2}).then([&](auto) { node.send(2, 2, {}); });
    if (node.rank() == 2) {
      node.receive({0, 2}, {}).value();
      root_knows = true;
      if (held) held->post({buffer});
    }
    if (node.rank() == inner) node.receive({.tag = 1}, {}).then([](auto) { die(); }).value();

    for (int round = 0; round < 2 && node.rank() == 0; ++round) {
      const Broadcasting broadcast = node.broadcast(job_handler, {}, {pattern(job_bytes, round)});
      broadcast.source_free.value();
      const Sent everyone = broadcast.everyone.wait();
      EXPECT_EQ(everyone.status, Status::peer_failed);
      EXPECT_EQ(everyone.peer, inner);
    }
    gather_survivors(node, 0, inner);
    EXPECT_EQ(copies, node.rank() == 0 ? 0 : 2);
    EXPECT_EQ(node.usage().registrations, 0U);
  });
}

TEST(JobDeath, OfAnInnerRankBeforeABroadcast) { broadcast_past_a_death(Stage::before); }
TEST(JobDeath, OfAnInnerRankThatWasOfferedABroadcast) { broadcast_past_a_death(Stage::offered); }
TEST(JobDeath, OfAnInnerRankThatIsRelaying) { broadcast_past_a_death(Stage::relaying); }

TEST(JobDeath, OfTheRoot) {
  on_leaving_ranks(processes(), {.local_fan_out = 2}, [](Node& node) {
    std::optional<Offer<>> offered;
    node.handle(
        job_handler, [&](Offer<> offer) { offered = std::move(offer); },
        [](auto) { ADD_FAILURE(); });
    Data buffer(job_bytes);
    if (node.rank() == 0) {
      node.broadcast(job_handler, {}, {buffer});
      node.receive({}, {}).value();
      die();
    }
    if (node.rank() == inner) {
      node.run_until([&] { return offered.has_value(); });
      node.send(0, 0, {}).value();
    }
    EXPECT_EQ(node.share(0, buffer).wait().status, Status::peer_failed);
    EXPECT_TRUE(!offered || offered->post({buffer}).wait().status == Status::peer_failed);
    gather_survivors(node, inner, 0);
  });
}

TEST(JobDeath, FailsWhateverNamesTheRankAndTheRestGoOn) {
  on_leaving_ranks(processes(), {}, [](Node& node) {
    std::vector<Offer<>> offers;
    node.handle(
        job_handler, [&](Offer<> offer) { offers.push_back(std::move(offer)); }, [](auto) {});
    const Region region = node.allocate(100'000);
    const RemoteSlice remote = from_rank(node, inner, region.remote());
    if (node.rank() == inner) {
      node.run_until([&] { return std::ssize(offers) == node.size() - 1; });
      die();
    }
    int failures = 0;
    const auto count = [&](const Result& result) {
      failures += result.status == Status::peer_failed;
    };
    const auto start_all = [&] {
      node.send(inner, 0, region).then(count);
      node.receive({.from = inner}, region).then(count);
      node.lend_source(region, inner).used.then(count);
      node.call(inner, job_handler, {}, {region}).landed.then(count);
      EXPECT_FALSE(node.barrier().then(count).wait());
      EXPECT_FALSE(node.quiescence().then(count).wait());
    };
    start_all();
    node.run_until([&] { return failures == 6; });
    EXPECT_NE(node.failure(inner), "");
    start_all();
    node.get(remote, region).then(count);
    node.put(remote, region).then(count);
    node.fetch_add(remote.slice(0, 8), 1).then(count);
    EXPECT_FALSE(node.flush(inner).then(count).wait());
    EXPECT_EQ(failures, 16);
    gather_survivors(node, 0, inner);
  });
}

// test_zerocopy.py takes the interface down once both ranks have printed.
TEST(JobSilence, OfAnotherHostFailsAWaitThatSendsNothing) {
  on_leaving_ranks(2, {.peer_timeout = 3s}, [](Node& node) {
    EXPECT_EQ(node.reach(1 - node.rank()).value().mode, Mode::network);
    node.barrier().value();
    std::cout << "connected" << std::endl;
    EXPECT_EQ(node.receive({.from = 1 - node.rank()}, {}).within(60s).wait().status,
              Status::peer_failed);
  });
}

size_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// All other ranks flood rank 0 with messages and calls, far beyond what its limits let it hold.
TEST(JobFlood, MemoryStaysFlat) {
  const Options options{.window_bytes = 64 << 10, .library_bytes = 1 << 20};
  on_ranks(processes(), options, [&](Node& node) {
    constexpr int rounds = 1500;
    constexpr size_t small = 8000;
    constexpr size_t large = 100'000;
    int handled = 0;
    node.handle(job_handler,
                [&](const Call<>& call) { handled += holds_pattern(call.buffers[0], call.from); });
    node.barrier().value();
    if (node.rank() != 0) {
      for (int round = 0; round < rounds; ++round) {
        node.send(0, 0, pattern(small, node.rank()));
        node.call(0, job_handler, {}, {pattern(round % 4 == 0 ? large : small, node.rank())});
      }
      return;
    }

    const int senders = node.size() - 1;
    Data buffer(small);
    std::array<size_t, 2> peaks{};
    size_t most_held = 0;
    for (int count = 0; count < senders * rounds; ++count) {
      if (count % 500 == 0) std::this_thread::sleep_for(30ms);
      const Usage usage = node.usage();
      most_held = std::max(most_held, usage.window_bytes);
      ASSERT_LE(usage.window_bytes, senders * 2 * (options.window_bytes + 2 * small));
      ASSERT_LE(usage.library_bytes, options.library_bytes + senders * options.window_bytes * 2);
      size_t& peak = peaks[count > senders * rounds / 10 ? 1 : 0];
      if (count % 20 == 0) peak = std::max(peak, heap_bytes());
      const Rank from = node.receive({}, buffer).value().peer;
      ASSERT_TRUE(holds_pattern(buffer, from));
    }
    node.run_until([&] { return handled == senders * rounds; });
    std::cout << "heap KiB, early and late: " << peaks[0] / 1024 << ' ' << peaks[1] / 1024 << '\n';
    EXPECT_GE(most_held, options.window_bytes);
    EXPECT_LE(peaks[1], peaks[0] + (4 << 20));
    EXPECT_LE(peaks[1], 24U << 20);
  });
}

TEST(JobByAddress, ListensOrConnects) {
  const char* listen = std::getenv("URNIC_TEST_LISTEN");
  Node node = listen != nullptr ? Node::listen(listen, 3)
                                : Node::connect(std::getenv("URNIC_TEST_CONNECT"));
  EXPECT_EQ(node.size(), 3);
  EXPECT_EQ(node.rank() == 0, listen != nullptr);
  for (Rank root = 0; root < node.size(); ++root) {
    Data data = pattern_copy(job_bytes, node.rank());
    node.share(root, data).value();
    EXPECT_TRUE(holds_pattern(data, root));
  }
}

}  // namespace
}  // namespace urnic::zerocopy::test
