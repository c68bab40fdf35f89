#include "zerocopy/protocols/tree.hpp"

#include <unordered_map>

namespace urnic::zerocopy::detail {

// Counting on from the root, the first rank of a host or of a process leads it.
Tree::Tree(const std::vector<Card>& cards, Rank root, FanOut fan_out)
    : children_(cards.size()), parents_(cards.size(), any_rank) {
  std::vector<Rank> host_leaders;
  std::unordered_map<uint64_t, std::vector<Rank>> process_leaders;
  std::unordered_map<uint64_t, std::vector<Rank>> workers;
  for (size_t step = 0; step < cards.size(); ++step) {
    const auto rank = static_cast<Rank>((root + step) % cards.size());
    const Card& card = cards[rank];
    if (!process_leaders.contains(card.host)) host_leaders.push_back(rank);
    if (!workers.contains(card.process)) process_leaders[card.host].push_back(rank);
    workers[card.process].push_back(rank);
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
