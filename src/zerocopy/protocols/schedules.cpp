#include "zerocopy/protocols/schedules.hpp"

#include <algorithm>
#include <bit>

namespace urnic::zerocopy::detail {
namespace {

// Up to this size the number of steps matters more than the bytes in each.
constexpr size_t max_doubling_bytes = 32 << 10;

using Arrival = Step::Arrival;

// Ranks beyond the largest power of two hand their values to a lower rank, and get the result back.
Schedule recursive_doubling(Rank self, int ranks, size_t bytes) {
  const auto power = static_cast<Rank>(std::bit_floor(static_cast<unsigned>(ranks)));
  const auto all_with = [bytes](Rank peer) { return Step::Part{peer, 0, bytes}; };
  if (self >= power) return {{.out = all_with(self - power)}, {.in = all_with(self - power)}};

  Schedule steps;
  const bool has_extra = self + power < ranks;
  if (has_extra)
    steps.push_back({.in = all_with(self + power), .arrival = Arrival::is_right_operand});
  for (Rank distance = 1; distance < power; distance *= 2) {
    const Rank peer = self ^ distance;
    steps.push_back({all_with(peer), all_with(peer),
                     peer < self ? Arrival::is_left_operand : Arrival::is_right_operand});
  }
  if (has_extra) steps.push_back({.out = all_with(self + power)});
  return steps;
}

// A reduce-scatter and an all-gather around a ring. It goes segment by segment, so that a block is
// still in the cache when it is passed on.
Schedule segmented_ring(Rank self, int ranks, size_t bytes, size_t item_bytes) {
  const Rank next = (self + 1) % ranks;
  const Rank previous = (self + ranks - 1) % ranks;
  Schedule steps;
  for (size_t start = 0; start < bytes; start += ranks * max_operand_bytes) {
    const size_t items = std::min(bytes - start, ranks * max_operand_bytes) / item_bytes;
    const auto block = [&](Rank peer, int behind) {
      const size_t index = (self + 2 * ranks - behind) % ranks;
      const size_t first = items * index / ranks;
      const size_t last = items * (index + 1) / ranks;
      return Step::Part{peer, start + first * item_bytes, (last - first) * item_bytes};
    };
    for (int step = 0; step < 2 * (ranks - 1); ++step) {
      steps.push_back({block(next, step), block(previous, step + 1),
                       step < ranks - 1 ? Arrival::is_right_operand : Arrival::replaces});
    }
  }
  return steps;
}

}  // namespace

Schedule all_reduce_schedule(Rank self, int ranks, size_t bytes, size_t item_bytes) {
  return bytes <= max_doubling_bytes ? recursive_doubling(self, ranks, bytes)
                                     : segmented_ring(self, ranks, bytes, item_bytes);
}

Schedule all_gather_schedule(Rank self, int ranks, size_t block_bytes) {
  const auto before = [&](int distance) { return (self + ranks - distance) % ranks; };
  Schedule steps;
  for (int step = 0; step < ranks - 1; ++step) {
    steps.push_back({{(self + 1) % ranks, before(step) * block_bytes, block_bytes},
                     {before(1), before(step + 1) * block_bytes, block_bytes}});
  }
  return steps;
}

Schedule all_to_all_schedule(Rank self, int ranks, size_t block_bytes) {
  const auto block_of = [&](Rank peer) {
    return Step::Part{peer, peer * block_bytes, block_bytes};
  };
  Schedule steps;
  for (int distance = 1; distance < ranks; ++distance) {
    steps.push_back(
        {block_of((self + distance) % ranks), block_of((self + ranks - distance) % ranks)});
  }
  return steps;
}

}  // namespace urnic::zerocopy::detail
