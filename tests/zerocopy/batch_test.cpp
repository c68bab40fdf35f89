// Batches of gets and puts, and strided slices.
#include <algorithm>
#include <numeric>
#include <random>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

// Where each byte of the blocks lies, worked out without the library.
std::vector<size_t> offsets_of(const Strides& strides) {
  std::vector<size_t> offsets;
  for (size_t plane = 0; plane < strides.planes.count; ++plane) {
    for (size_t row = 0; row < strides.rows.count; ++row) {
      for (size_t byte = 0; byte < strides.block; ++byte) {
        offsets.push_back(strides.offset + plane * strides.planes.step + row * strides.rows.step +
                          byte);
      }
    }
  }
  return offsets;
}

Strides random_strides(std::mt19937& random, std::array<size_t, 3> factors) {
  std::ranges::shuffle(factors, random);
  const size_t step = factors[0] + random() % 3 * 4;
  return {random() % 50,
          factors[0],
          {factors[1], step},
          {factors[2], factors[1] * step + random() % 9}};
}

void move_random_batches(Node& node, Registration registration) {
  constexpr size_t pieces = 150;
  constexpr size_t room = 700;
  std::mt19937 random(7);
  std::array memories{Data(pieces * room), Data(pieces * room)};
  // The copy comes first, since rank 1 may write as soon as it has the remote slices.
  std::array expected = memories;
  const std::array regions{node.region(memories[0], {registration}),
                           node.region(memories[1], {registration})};
  const auto remotes = from_rank(node, 0, std::array{regions[0].remote(), regions[1].remote()});
  const ConstRegion source = node.const_region(pattern(pieces * room, 1));
  std::vector<size_t> places(pieces);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, random);

  std::vector<Put> puts;
  std::vector<Get> gets;
  uint64_t total = 0;
  for (size_t index = 0; index < pieces; ++index) {
    const size_t which = random() % 2;
    const size_t size = random() % room;
    const size_t offset = places[index] * room;
    // Every tenth piece is outside any region.
    const ConstSlice from =
        index % 10 == 0 ? pattern(size, index) : source.slice(index * room, size);
    puts.push_back({remotes[which].slice(offset, room), from});
    gets.push_back({remotes[which].slice(offset, size), regions[which].slice(offset, room)});
    std::ranges::copy(from.bytes(), expected[which].data() + offset);
    total += size;
  }
  uint64_t noticed = 0;
  if (node.rank() == 0) {
    node.receive({1, 5}, bytes_of(noticed)).value();
    EXPECT_TRUE(memories == expected && noticed == total);
    node.receive({1, 6}, bytes_of(noticed)).value();
  } else {
    EXPECT_EQ(node.put_batch(puts, 5).value().bytes, total);
    EXPECT_EQ(node.get_batch(gets, 6).value().bytes, total);
    EXPECT_TRUE(memories == expected);
  }
}

TEST(Batches, MoveEveryPieceAndThenGiveNotice) {
  for (const Mode mode : possible_modes()) {
    on_ranks(2, {.mode = mode, .queue_limit = 4}, [](Node& node) {
      move_random_batches(node, Registration::now);
      move_random_batches(node, Registration::on_demand);
    });
  }
}

TEST(Batches, OneThatFailsGivesNoNotice) {
  on_ranks(2, [](Node& node) {
    const Region alive = node.allocate(100);
    const RemoteSlice ended = node.allocate(100).remote();
    const auto remotes = from_rank(node, 0, std::array{alive.remote(), ended});
    if (node.rank() == 1) {
      EXPECT_EQ(node.put_batch({{remotes[0], alive}, {remotes[1], alive}}, 1).wait().status,
                Status::stale);
      EXPECT_EQ(status_thrown_by([&] {
                  node.put_batch({{remotes[0].slice(0, 99), alive}});
                }),
                Status::too_small);
      EXPECT_EQ(status_thrown_by([&] {
                  node.put_batch({{remotes[0], alive}, {ended, alive}});
                }),
                Status::invalid);
      EXPECT_EQ(status_thrown_by([&] { node.get_batch({}, 1); }), Status::invalid);
      EXPECT_TRUE(node.get_batch({}).wait());
    }
    node.barrier().value();
    EXPECT_EQ(node.probe(any_tag()).within(0s).wait().status, Status::timed_out);
  });
}

TEST(Strided, BlocksArriveInOrderAndNothingElseIsTouched) {
  for (const Mode mode : possible_modes()) {
    on_ranks(2, {.mode = mode}, [](Node& node) {
      std::mt19937 random(3);
      for (size_t round = 0; round < 18; ++round) {
        const std::array<size_t, 3> factors{4U << round % 2, 1 + random() % 40,
                                            1 + random() % 30 * (round % 4)};
        const Strides from = random_strides(random, factors);
        const Strides to = random_strides(random, factors);
        const std::vector<size_t> sources = offsets_of(from);
        const std::vector<size_t> destinations = offsets_of(to);
        const size_t size = std::max(sources.back(), destinations.back()) + 9;
        Data memory = pattern_copy(size, round + node.rank());
        const Region region = node.region(memory);
        const RemoteSlice remote = from_rank(node, round % 3 == 1 ? 1 : 0, region.remote());

        if (round % 3 == 0 && node.rank() == 0) node.send(1, 0, strided(memory, from)).value();
        if (round % 3 == 0 && node.rank() == 1) node.receive({}, strided(memory, to)).value();
        if (round % 3 == 1 && node.rank() == 0)
          node.put(strided(remote, to), strided(region, from)).value();
        if (round % 3 == 2 && node.rank() == 1)
          node.get(strided(remote, from), strided(memory, to)).value();
        node.barrier().value();

        Data expected = pattern_copy(size, round + node.rank());
        const auto sent = pattern(size, round);
        for (size_t index = 0; index < sources.size() && node.rank() == 1; ++index) {
          expected[destinations[index]] = sent[sources[index]];
        }
        EXPECT_TRUE(memory == expected) << round;
      }
    });
  }
}

TEST(AloneStrided, MistakesAreRefusedAndAShortMessageFillsTheFirstBlocks) {
  Node node = Node::join();
  std::array<char, 8> cells{};
  for (const Strides& wrong : {Strides{1, 2, {4, 2}},
                               {0, 4, {2, 1}},
                               {0, 1, {3, SIZE_MAX / 2 + 1}},
                               {0, 2, {2, 2}, {3, 2}}}) {
    EXPECT_EQ(status_thrown_by([&] { strided(cells, wrong); }), Status::invalid);
  }
  const std::string_view text = "abc";
  node.send(0, 0, text);
  EXPECT_EQ(node.receive({}, strided(cells, {1, 2, {2, 4}})).value().bytes, 3U);
  EXPECT_EQ(cells, (std::array<char, 8>{0, 'a', 'b', 0, 0, 'c', 0, 0}));

  const Region region = node.allocate(200'000);
  const auto too_many = strided(region.remote(), {0, 1, {65'537, 2}});
  EXPECT_EQ(status_thrown_by([&] { node.put(too_many, strided(pattern(65'537, 0))); }),
            Status::invalid);
  EXPECT_EQ(status_thrown_by([&] { node.put(strided(region.remote()), strided(cells)); }),
            Status::invalid);
}

}  // namespace
}  // namespace urnic::zerocopy::test
