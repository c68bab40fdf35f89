#include "zerocopy/protocols/tree.hpp"

#include <unordered_map>

namespace urnic::zerocopy::detail {

// The leader of a host or a process is its first rank, counting cyclically from the root.
Tree::Tree(const std::vector<RankInfo>& ranks, Rank root, FanOut fan_out)
    : children_(ranks.size()), parents_(ranks.size(), any_rank) {
  std::vector<Rank> host_leaders;
  std::unordered_map<uint64_t, std::vector<Rank>> process_leaders;
  std::unordered_map<uint64_t, std::vector<Rank>> workers;
  for (size_t step = 0; step < ranks.size(); ++step) {
    const auto rank = static_cast<Rank>((root + step) % ranks.size());
    const RankInfo& info = ranks[rank];
    if (!process_leaders.contains(info.host)) host_leaders.push_back(rank);
    if (!workers.contains(info.process)) process_leaders[info.host].push_back(rank);
    workers[info.process].push_back(rank);
  }
  join(host_leaders, fan_out.hosts);
  for (const auto& [host, ranks] : process_leaders) join(ranks, fan_out.processes);
  for (const auto& [process, ranks] : workers) join(ranks, ranks.size());
}

void Tree::join(const std::vector<Rank>& ranks, size_t fan_out) {
  for (size_t index = 1; index < ranks.size(); ++index) {
    const Rank parent = ranks[(index - 1) / fan_out];
    parents_[ranks[index]] = parent;
    children_[parent].push_back(ranks[index]);
  }
}

bool Tree::is_above(Rank upper, Rank lower) const {
  Rank above = parents_[lower];
  while (above != any_rank && above != upper) above = parents_[above];
  return above == upper;
}

}  // namespace urnic::zerocopy::detail
