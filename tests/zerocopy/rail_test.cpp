// Several adapters, whose ports fail. tests/system/test_zerocopy.py starts the job, and names the
// command that carries out a fault in URNIC_TEST_FAULT.
#include <atomic>
#include <numeric>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

void inject(int adapter, const std::string& fault) {
  const std::string command = std::string(std::getenv("URNIC_TEST_FAULT")) + "urnic" +
                              std::to_string(adapter) + ' ' + fault;
  ASSERT_EQ(std::system(command.c_str()), 0) << command;
}

void await_connections(Node& node, size_t count) {
  const auto deadline = Clock::now() + 60s;
  while (node.usage().connections != count && Clock::now() < deadline) pause(node, 10ms);
  ASSERT_EQ(node.usage().connections, count);
  // A connection is counted from its first step, and needs a few more.
  pause(node, 200ms);
}

// Rank 0 puts 64 MiB between numbered messages. Rank 1 breaks a rail when a part has come. Until
// then a delay keeps the transfer slow.
void lose_a_rail_in_mid_transfer(Node& node, int adapter, const std::string& fault) {
  constexpr uint64_t messages = 3000;
  const uint64_t first = uint64_t(adapter + 1) << 40;
  std::vector<uint64_t> words(8 << 20);
  if (node.rank() == 0) std::iota(words.begin(), words.end(), first);
  const Region region = node.region(words);
  for (int each = 0; each < 2 && node.rank() == 1; ++each) inject(each, "delay=20ms");
  const RemoteSlice remote = from_rank(node, 1, region.remote());
  if (node.rank() == 0) {
    const auto put = node.put(remote, region);
    for (uint64_t number = 0; number < messages; ++number)
      node.send(1, 1, bytes_of(number)).value();
    EXPECT_EQ(put.value().bytes, region.size());
    node.barrier().value();
    return;
  }
  const auto has_come = [&](size_t index) { return std::atomic_ref(words[index]).load() != 0; };
  while (!has_come(words.size() / 16)) node.progress_for(1ms);
  inject(adapter, fault);
  EXPECT_FALSE(has_come(words.size() - 1)) << "the fault came too late";
  inject(1 - adapter, "delay=0");
  for (uint64_t expected = 0, number = 0; expected < messages; ++expected) {
    node.receive({0, 1}, bytes_of(number)).value();
    ASSERT_EQ(number, expected);
  }
  node.barrier().value();
  size_t wrong = 0;
  for (size_t index = 0; index < words.size(); ++index) wrong += words[index] != first + index;
  EXPECT_EQ(wrong, 0U);
}

void connect_from_rank_0(Node& node) {
  if (node.rank() == 0) node.reach(1).value();
  await_connections(node, 2);
}

// The second loss is survived only if the first rail has been restored.
TEST(JobRails, EachPortGoesDownInTurn) {
  on_ranks(2, [](Node& node) {
    connect_from_rank_0(node);
    for (const int adapter : {0, 1}) {
      lose_a_rail_in_mid_transfer(node, adapter, "port-down");
      await_connections(node, 1);
      node.barrier().value();
      if (node.rank() == 1) inject(adapter, "port-up");
      await_connections(node, 2);
    }
  });
}

TEST(JobRails, ADeviceFails) {
  on_ranks(2, [](Node& node) {
    connect_from_rank_0(node);
    lose_a_rail_in_mid_transfer(node, 0, "fatal");
    std::vector<int> values(100'000, node.rank() + 1);
    node.all_reduce(values).value();
    EXPECT_EQ(values, std::vector(values.size(), 3));
  });
}

TEST(JobRails, ThePeerFailsWithItsLastRail) {
  on_leaving_ranks(2, {.peer_timeout = 1s}, [](Node& node) {
    connect_from_rank_0(node);
    if (node.rank() == 1) {
      for (const int adapter : {1, 0}) inject(adapter, "port-down");
    }
    Status status = Status::ok;
    while (status == Status::ok) {
      status = node.send(1 - node.rank(), 0, {}).wait().status;
      pause(node, 10ms);
    }
    EXPECT_EQ(status, Status::peer_failed);
  });
}

}  // namespace
}  // namespace urnic::zerocopy::test
