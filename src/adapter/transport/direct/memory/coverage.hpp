// Counts how many ranges cover each address.
#pragma once

#include <map>

#include "base/memory_map.hpp"

namespace urnic::direct {

class Coverage {
 public:
  bool empty() const { return edges_.empty(); }

  bool touches(base::Range range) const {
    const auto next = edges_.upper_bound(range.begin);
    return depth_before(next) != 0 || (next != edges_.end() && next->first < range.end);
  }

  void add(base::Range range) {
    assert(!range.empty());
    // Both nodes are allocated before anything changes, in case allocation throws.
    Edges fresh{{range.begin, {}}, {range.end, {}}};
    for (auto& [address, edge] : fresh) edge.depth = depth_before(edges_.upper_bound(address));
    edges_.merge(fresh);
    const auto first = edges_.find(range.begin);
    const auto last = edges_.find(range.end);
    ++first->second.users;
    ++last->second.users;
    for (auto edge = first; edge != last; ++edge) ++edge->second.depth;
  }

  // Removes a range that was added, and calls `on_uncovered` with each part that is now uncovered.
  template <typename OnUncovered>
  void remove(base::Range range, OnUncovered on_uncovered) {
    const auto first = edges_.find(range.begin);
    const auto last = edges_.find(range.end);
    assert(first != edges_.end() && last != edges_.end());
    for (auto edge = first; edge != last; ++edge) {
      if (--edge->second.depth == 0) on_uncovered(base::Range{edge->first, std::next(edge)->first});
    }
    for (const auto edge : {first, last})
      if (--edge->second.users == 0) edges_.erase(edge);
  }

 private:
  struct Edge {
    uint32_t depth = 0;  // From here to the next edge.
    uint32_t users = 0;  // Ranges that begin or end here.
  };
  using Edges = std::map<uint64_t, Edge>;

  uint32_t depth_before(Edges::const_iterator edge) const {
    return edge == edges_.begin() ? 0 : std::prev(edge)->second.depth;
  }

  Edges edges_;
};

}  // namespace urnic::direct
