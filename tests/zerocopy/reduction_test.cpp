// All-reduce, all-gather and all-to-all.
#include <cmath>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

template <typename Item>
int64_t value_at(Rank rank, size_t index) {
  return static_cast<int64_t>((index * 7 + rank * 13) % 11) - (std::is_signed_v<Item> ? 5 : 0);
}

// The values are small whole numbers, so that no order of combining rounds.
template <typename Item>
void check_all_reduce(Node& node, size_t count, Reduction reduction) {
  std::vector<Item> values(count);
  for (size_t index = 0; index < count; ++index)
    values[index] = Item(value_at<Item>(node.rank(), index));
  EXPECT_EQ(node.all_reduce(values, reduction).value().bytes, count * sizeof(Item));
  std::array<Item, 11> expected{};
  for (size_t index = 0; index < expected.size(); ++index) {
    int64_t all = value_at<Item>(0, index);
    for (Rank rank = 1; rank < node.size(); ++rank) {
      const int64_t next = value_at<Item>(rank, index);
      all = std::array{all + next, all * next, std::min(all, next),
                       std::max(all, next)}[static_cast<size_t>(reduction)];
    }
    expected[index] = static_cast<Item>(all);
  }
  size_t wrong = 0;
  for (size_t index = 0; index < count; ++index) wrong += values[index] != expected[index % 11];
  EXPECT_EQ(wrong, 0U) << count << " items of " << sizeof(Item) << " bytes";
}

void check_gathering(Node& node, size_t block) {
  const int size = node.size();
  Data all(size * block);
  Data source;
  for (Rank to = 0; to < size; ++to) {
    const auto bytes = pattern(block, node.rank() * size + to);
    source.insert(source.end(), bytes.begin(), bytes.end());
  }
  Data destination(source.size());
  when_all(node.all_gather(pattern(block, node.rank()), all), node.all_to_all(source, destination))
      .value();
  for (Rank from = 0; from < size; ++from) {
    EXPECT_TRUE(holds_pattern(Slice(all).slice(from * block, block), from));
    EXPECT_TRUE(
        holds_pattern(Slice(destination).slice(from * block, block), from * size + node.rank()));
  }
}

TEST(Collectives, GiveEveryRankTheRightValues) {
  for (int ranks = processes(); ranks <= 6; ranks += processes()) {
    on_ranks(ranks, {.mode = ranks % 3 == 0 ? Mode::automatic : Mode::network, .pool_bytes = 0},
             [](Node& node) {
               // The program's own messages neither match nor block those of a collective.
               const auto unrelated = node.receive(any_tag(), {});
               for (const Reduction reduction :
                    {Reduction::sum, Reduction::product, Reduction::min, Reduction::max}) {
                 check_all_reduce<int8_t>(node, 70, reduction);
                 check_all_reduce<uint16_t>(node, 0, reduction);
                 check_all_reduce<uint32_t>(node, 3000, reduction);
                 check_all_reduce<double>(node, 4099, reduction);
               }
               check_all_reduce<int64_t>(node, node.size() == 2 ? 140'001 : 20'001, Reduction::sum);
               for (const size_t block : {0, 3, 9000}) check_gathering(node, block);
               EXPECT_FALSE(unrelated.done());
             });
  }
}

TEST(Collectives, EveryRankGetsTheSameBits) {
  on_ranks(6, {.pool_bytes = 0}, [](Node& node) {
    for (const Reduction reduction : {Reduction::sum, Reduction::min}) {
      const auto rank = static_cast<float>(node.rank());
      std::array values{1 / (rank + 3), std::pow(-10.0F, 2 * rank),
                        node.rank() % 2 == 0 ? 0.0F : -0.0F, node.rank() == 3 ? NAN : rank};
      node.all_reduce(values, reduction).value();
      EXPECT_TRUE(std::isnan(values[3]));
      const auto bits = std::bit_cast<std::array<uint32_t, 4>>(values);
      EXPECT_EQ(bits, from_rank(node, 0, bits));
    }
  });
}

TEST(Collectives, AFailureReachesEveryRankAndTheNextOneWorks) {
  on_ranks(4, {.pool_bytes = 0}, [](Node& node) {
    for (const size_t count : {10, 30'000}) {
      std::vector<int> values(count + (node.rank() == 2 ? 1 : 0));
      EXPECT_EQ(node.all_reduce(values).wait().status, Status::invalid);
      values.resize(count);
      EXPECT_EQ(
          node.all_reduce(values, node.rank() == 1 ? Reduction::min : Reduction::max).wait().status,
          Status::invalid);

      // Rank 3 comes only after rank 0 has given up.
      if (node.rank() == 3) node.receive({0, 1}, {}).value();
      const Result late = node.all_reduce(values).within(node.rank() == 0 ? 5ms : 60s).wait();
      EXPECT_EQ(late.status, Status::timed_out);
      EXPECT_EQ(late.peer, 0);
      if (node.rank() == 0) node.send(3, 1, {}).value();
      check_all_reduce<int>(node, count, Reduction::sum);
    }
  });
}

TEST(Collectives, ARankThatHasLeftFailsThemEverywhere) {
  on_leaving_ranks(4, {.pool_bytes = 0}, [](Node& node) {
    node.barrier().value();
    std::vector<int> values(30'000);
    if (node.rank() != 1) {
      EXPECT_EQ(node.all_reduce(values).wait().status, Status::peer_failed);
    }
  });
}

TEST(AloneCollectives, BuffersThatDoNotFitAreRefused) {
  Node node = Node::join();
  Data memory(16);
  const Slice half = Slice(memory).slice(0, 8);
  EXPECT_EQ(status_thrown_by([&] { node.all_gather(half, memory); }), Status::invalid);
  EXPECT_EQ(status_thrown_by([&] { node.all_to_all(half, half); }), Status::invalid);
  EXPECT_EQ(status_thrown_by([&] { node.all_reduce(half.slice(0, 6), number_type<int>); }),
            Status::invalid);
  EXPECT_EQ(status_thrown_by([&] {
              node.all_reduce(half, {NumberType::Kind::floating_point, 2});
            }),
            Status::invalid);
}

}  // namespace
}  // namespace urnic::zerocopy::test
