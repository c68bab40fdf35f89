// Regions, the pool and the cache; loans; atomics, fence and flush.
#include <algorithm>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

static_assert(!std::is_copy_constructible_v<Region> && std::is_nothrow_move_assignable_v<Region>);
static_assert(std::has_unique_object_representations_v<RemoteSlice>);
static_assert(!std::is_convertible_v<const Data&, Slice>, "constant memory is no destination");
static_assert(!std::is_convertible_v<Data, ConstSlice>, "a temporary would dangle");
static_assert(!std::is_convertible_v<std::vector<std::string>&, ConstSlice>, "not plain values");

void in_each_mode(const Body& body) {
  for (const Mode mode : possible_modes()) on_ranks(2, {.mode = mode}, body);
}

TEST(AloneMemory, SlicesAreChecked) {
  Node node = Node::join();
  const Region region = node.allocate(100);
  EXPECT_EQ(region.slice(100, 0).size(), 0U);
  for (const auto& [offset, size] : {std::pair<size_t, size_t>{0, 101}, {101, 0}, {2, SIZE_MAX}}) {
    const size_t start = offset;
    const size_t length = size;
    EXPECT_EQ(status_thrown_by([&] { region.slice(start, length); }), Status::invalid);
    EXPECT_EQ(status_thrown_by([&] { region.remote().slice(start, length); }), Status::invalid);
  }
  EXPECT_EQ(status_thrown_by([&] { region.as<double>(); }), Status::invalid);
  EXPECT_EQ(status_thrown_by([&] { region.slice(4, 8).as<double>(); }), Status::invalid);
  EXPECT_EQ(status_thrown_by([&] { node.get({}, region); }), Status::invalid);
  EXPECT_EQ(status_thrown_by([&] { node.fetch_add(region.remote(), 1); }), Status::invalid);
}

TEST(AloneMemory, ThePoolRefusesWhenFullAndMergesFreedBlocks) {
  Node node = Node::join({.pool_bytes = 3 << 10});
  std::array blocks{node.allocate(1024), node.allocate(1000), node.allocate(1024)};
  EXPECT_TRUE(blocks[0].is_registered());
  EXPECT_EQ(status_thrown_by([&] { node.allocate(1); }), Status::no_memory);
  blocks[0] = {};
  blocks[2] = {};
  EXPECT_EQ(status_thrown_by([&] { node.allocate(2048); }), Status::no_memory);
  blocks[1] = {};
  EXPECT_EQ(node.allocate(3 << 10).size(), 3U << 10);
  EXPECT_EQ(status_thrown_by([&] { node.allocate(SIZE_MAX); }), Status::no_memory);
}

TEST(AloneMemory, TheCacheIsBoundedAndInvalidatedOnRequest) {
  Node node = Node::join({.cache_entries = 3, .cache_bytes = 5000});
  Data memory(10'000);
  const auto cache = [&](size_t offset, size_t size) {
    node.region(Slice(memory).slice(offset, size), {.retention = Retention::cache});
    return node.usage().registrations;
  };
  EXPECT_EQ(cache(0, 1000), 1U);
  EXPECT_EQ(cache(10, 500), 1U);
  EXPECT_EQ(cache(1000, 1000), 2U);
  EXPECT_EQ(cache(2000, 1000), 3U);
  EXPECT_EQ(cache(3000, 1000), 3U);
  EXPECT_EQ(cache(4000, 4000), 2U);
  EXPECT_EQ(cache(0, 6000), 2U);
  node.invalidate(Slice(memory).slice(7999, 1));
  EXPECT_EQ(node.usage().cached_registrations, 1U);
  node.invalidate(memory);
  EXPECT_EQ(node.usage().registrations, 0U);
}

TEST(AloneMemory, ARegionMayOutliveItsNode) {
  Region region = Node::join().allocate(8);
  region.as<uint64_t>()[0] = 7;
  EXPECT_EQ(status_thrown_by([&] { region.remote(); }), Status::closed);
}

TEST(OneSided, ARegionIsKeptOrReleasedAsItsOwnerChose) {
  on_ranks(2, {.mode = Mode::network}, [](Node& node) {
    for (const Retention retention : {Retention::keep, Retention::release}) {
      Data memory = pattern_copy(100, node.rank());
      const Region region = node.region(memory, {Registration::on_demand, retention});
      const RemoteSlice remote = from_rank(node, 0, region.remote());
      if (node.rank() == 1) {
        EXPECT_TRUE(node.get(remote, region).value().reversed);
        EXPECT_EQ(node.get(remote, region).value().reversed, retention == Retention::release);
      }
      node.barrier().value();
      EXPECT_EQ(region.is_registered(), retention == Retention::keep);
      EXPECT_TRUE(holds_pattern(memory, 0));
    }
  });
}

TEST(OneSided, MistakesFailOneOperationAndTouchNothing) {
  in_each_mode([](Node& node) {
    Data memory = pattern_copy(100, 1);
    Region ending = node.region(memory);
    const ConstRegion constant = node.const_region(pattern(104, 0));
    const auto remotes = from_rank(node, 0, std::array{ending.remote(), constant.remote()});
    Data local = pattern_copy(200, 2);
    if (node.rank() == 1) {
      EXPECT_EQ(node.put(remotes[0], local).wait().status, Status::too_small);
      EXPECT_EQ(node.get(remotes[0], Slice(local).slice(0, 99)).wait().status, Status::too_small);
      EXPECT_EQ(node.put(remotes[1], pattern(10, 5)).wait().status, Status::denied);
      EXPECT_EQ(node.exchange(remotes[1].slice(0, 8), 1).wait().status, Status::denied);
      EXPECT_EQ(node.exchange(remotes[0].slice(1, 8), 1).wait().status, Status::denied);

      // This RemoteSlice has a corrupted size.
      auto words = std::bit_cast<std::array<uint64_t, 4>>(remotes[0]);
      words[3] = 200;
      EXPECT_EQ(node.put(std::bit_cast<RemoteSlice>(words), local).wait().status, Status::denied);
      EXPECT_EQ(node.get(std::bit_cast<RemoteSlice>(words), local).wait().status, Status::denied);
    }
    node.barrier().value();
    ending = {};
    node.barrier().value();
    if (node.rank() == 1) {
      EXPECT_EQ(node.get(remotes[0], local).wait().status, Status::stale);
      EXPECT_EQ(node.put(remotes[0], pattern(10, 5)).wait().status, Status::stale);
      EXPECT_EQ(node.fetch_add(remotes[0].slice(0, 8), 1).wait().status, Status::stale);
      EXPECT_TRUE(holds_pattern(local, 2));
      EXPECT_EQ(node.get(remotes[1], local).value().bytes, 104U);
    }
    node.barrier().value();
    EXPECT_TRUE(holds_pattern(memory, 1));
  });
}

TEST(OneSided, ALoanAllowsOneTransfer) {
  in_each_mode([](Node& node) {
    for (const Rank borrower : {1, any_rank}) {
      const ConstRegion source = node.const_region(pattern(100, 3));
      const Loan loan = node.lend_source(source, borrower);
      const RemoteSlice remote = from_rank(node, 0, loan.remote);
      if (node.rank() == 1) {
        Data first(100);
        Data second(100);
        const std::array gets{node.get(remote, first), node.get(remote, second)};
        EXPECT_EQ(gets[0].wait().status, Status::ok);
        EXPECT_EQ(gets[1].wait().status, Status::stale);
        EXPECT_EQ(node.get(remote, second).wait().status, Status::stale);
        loan.used.cancel();
      }
      const Transferred used = loan.used.wait();
      EXPECT_EQ(used.status, node.rank() == 0 ? Status::ok : Status::cancelled);
      EXPECT_TRUE(node.rank() == 1 || used.peer == 1);
    }
  });
}

TEST(OneSided, ALoanThatTimedOutCannotBeUsed) {
  in_each_mode([](Node& node) {
    const Region memory = node.allocate(100);
    const Loan loan = node.lend_destination(memory, 1 - node.rank());
    EXPECT_EQ(loan.used.within(1ms).wait().status, Status::timed_out);
    const RemoteSlice remote = from_rank(node, 0, loan.remote);
    EXPECT_TRUE(node.rank() == 0 ||
                node.put(remote, pattern(100, 1)).wait().status == Status::stale);
    node.barrier().value();
    EXPECT_FALSE(holds_pattern(memory, 1));
  });
}

TEST(OneSided, BothEndsAgreeWhenACancelRacesAPut) {
  in_each_mode([](Node& node) {
    const Region memory = node.allocate(20'000);
    for (size_t round = 0; round < 60; ++round) {
      Status own = Status::ok;
      if (node.rank() == 0) {
        const Loan loan = node.lend_destination(memory, round % 2 == 0 ? 1 : any_rank);
        node.send(1, 0, bytes_of(loan.remote)).value();
        own = loan.used.within(round * round * 300ns).wait().status;
        EXPECT_EQ(holds_pattern(memory, round), own == Status::ok);
      } else {
        RemoteSlice remote;
        node.receive({}, bytes_of(remote)).value();
        own = node.put(remote, pattern(memory.size(), round)).wait().status;
      }
      EXPECT_EQ(from_rank(node, 1, own) == Status::ok, own == Status::ok);
    }
  });
}

TEST(OneSided, AtomicsLoseNothing) {
  on_ranks(4, [](Node& node) {
    std::array<uint64_t, 3> words{};
    const Region region = node.region(words, {Registration::never});
    const RemoteSlice remote = from_rank(node, 0, region.remote());
    constexpr uint64_t rounds = 50;
    uint64_t guess = 0;
    for (uint64_t round = 0; round < rounds; ++round) {
      node.fetch_add(remote.slice(0, 8), 3);
      for (uint64_t tried = ~guess; tried != guess;) {
        tried = guess;
        guess = node.compare_exchange(remote.slice(8, 8), tried, tried + 1).value().previous;
      }
    }
    node.flush().value();
    const uint64_t before = node.exchange(remote.slice(16, 8), node.rank() + 1).value().previous;
    node.fetch_add(remote.slice(0, 8), before).value();
    node.barrier().value();
    if (node.rank() != 0) return;
    EXPECT_EQ(words[0] + words[2], 4 * rounds * 3 + (1 + 2 + 3 + 4));
    EXPECT_EQ(words[1], 4 * rounds);
  });
}

TEST(OneSided, AFenceOrdersAndAFlushWaits) {
  in_each_mode([](Node& node) {
    constexpr size_t size = 300'000;
    const Region region = node.allocate(size);
    const RemoteSlice remote = from_rank(node, 0, region.remote());
    for (size_t round = 0; round < 5 && node.rank() == 1; ++round) {
      const auto put = node.put(remote, pattern(size, round));
      node.fence(0);
      const auto last_word = node.fetch_add(remote.slice(size - 8, 8), 0);
      const auto withdrawn = node.put(remote, pattern(size, 99));
      withdrawn.cancel();
      node.fence(0);
      const auto get = node.get(remote, region);
      node.flush(0).value();
      EXPECT_TRUE(put.done() && last_word.done() && get.done());
      const bool was_in_time = withdrawn.wait().status == Status::cancelled;
      EXPECT_TRUE(holds_pattern(region, was_in_time ? round : 99));
      const uint64_t word = last_word.value().previous;
      EXPECT_TRUE(!was_in_time ||
                  std::ranges::equal(bytes_of(word).bytes(), pattern(size, round).last(8)));
    }
    node.barrier().value();
  });
}

// An adapter may complete the SEND first, as Linux's siw does.
TEST(OneSided, ASendBehindAGetDoesNotCompleteTheGet) {
  on_ranks(2, {.mode = Mode::network, .pool_bytes = 0}, [](Node& node) {
    constexpr size_t size = 800'000;
    const ConstRegion source = node.const_region(pattern(size, 4));
    const RemoteSlice remote = from_rank(node, 0, source.remote());
    for (int round = 0; round < 5; ++round) {
      Data memory(size);
      if (node.rank() == 0) {
        node.receive({}, memory).value();
        continue;
      }
      const auto get = node.get(remote, memory);
      node.send(0, 0, pattern(1000, 0)).value();
      get.value();
      EXPECT_EQ(memory.back(), pattern(size, 4).back());
      EXPECT_TRUE(holds_pattern(memory, 4));
    }
    node.barrier().value();
  });
}

TEST(OneSided, TheModeIsChosenForEachPeer) {
  on_ranks(2, [](Node& node) {
    const Rank peer = 1 - node.rank();
    for (const Rank rank : {0, 1}) node.force(rank, Mode::automatic);
    EXPECT_EQ(node.reach(node.rank()).value().mode, Mode::process);
    EXPECT_EQ(node.reach(peer).value().mode, processes() == 1 ? Mode::process : Mode::host);
    node.force(peer, Mode::network);
    EXPECT_EQ(node.reach(peer).value().mode, Mode::network);
    if (processes() == 1) return;
    node.force(peer, Mode::process);
    EXPECT_EQ(node.reach(peer).wait().status, Status::unreachable);
    EXPECT_EQ(node.send(peer, 0, pattern(50'000, 0)).wait().status, Status::unreachable);
  });
}

}  // namespace
}  // namespace urnic::zerocopy::test
