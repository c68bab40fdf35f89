// The algorithms of all-reduce, all-gather and all-to-all, as the steps that one rank takes.
#pragma once

#include "zerocopy/base/common.hpp"

namespace urnic::zerocopy::detail {

// A send and a receive, which both end before the next step begins.
struct Step {
  struct Part {
    Rank peer = any_rank;  // With any_rank, the step has no such part.
    size_t offset = 0;
    size_t size = 0;
  };

  enum class Arrival : uint8_t {
    replaces,
    is_left_operand,  // Every rank combines in the same order, so that all get the same bits.
    is_right_operand,
  };

  Part out{};
  Part in{};
  Arrival arrival = Arrival::replaces;
};
using Schedule = std::vector<Step>;

// No step of an all-reduce combines more than this.
inline constexpr size_t max_operand_bytes = 1 << 20;

Schedule all_reduce_schedule(Rank self, int ranks, size_t bytes, size_t item_bytes);
// It assumes that the rank's own block is in its place.
Schedule all_gather_schedule(Rank self, int ranks, size_t block_bytes);
Schedule all_to_all_schedule(Rank self, int ranks, size_t block_bytes);

}  // namespace urnic::zerocopy::detail
