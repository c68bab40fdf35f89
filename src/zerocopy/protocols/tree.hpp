// A broadcast's spanning tree. It enters each host once, and each process once.
#pragma once

#include "zerocopy/base/wire.hpp"

namespace urnic::zerocopy::detail {

struct FanOut {
  // NOLINTNEXTLINE(modernize-use-nullptr): it mistakes the comparison with 0 that this implies.
  auto operator<=>(const FanOut&) const = default;

  int32_t hosts;
  int32_t processes;
};

class Tree {
 public:
  Tree(const std::vector<RankInfo>& ranks, Rank root, FanOut fan_out);

  // Children on other hosts come first, since their transfers take longest.
  const std::vector<Rank>& children(Rank rank) const { return children_[rank]; }
  bool is_above(Rank upper, Rank lower) const;

 private:
  void join(const std::vector<Rank>& ranks, size_t fan_out);

  std::vector<std::vector<Rank>> children_;
  std::vector<Rank> parents_;
};

}  // namespace urnic::zerocopy::detail
