// Batches of gets or puts: one completion for many pieces, and a notice to their owner.
#pragma once

#include "zerocopy/protocols/one_sided.hpp"
#include "zerocopy/protocols/tagged.hpp"

namespace urnic::zerocopy::detail {

// Collects pieces into runs. A run has one local and one remote region, and is a single access.
class Batch {
 public:
  Batch(const Registry& registry, Direction direction)
      : registry_(registry), direction_(direction) {}

  // `region` is that of the local bytes, or 0. Throws Error if the piece cannot be transferred.
  void add(const Target& target, Bytes local, uint64_t region);
  Rank owner() const { return runs_.empty() ? any_rank : runs_.front().target.owner; }

  void start(Core& core, OneSided& one_sided, Tagged& tagged, const Ptr<Transferred>& operation,
             std::optional<Tag> notice) &&;

 private:
  struct Run {
    Target target;
    Buffer local;
    Extents extents{};
  };

  Run& run_for(const Target& target, Bytes local, uint64_t region);

  const Registry& registry_;
  Direction direction_;
  std::vector<Run> runs_;
  // The run that takes more pieces, for each remote and local region.
  std::map<std::pair<uint64_t, uint64_t>, size_t> open_runs_;
  size_t pieces_ = 0;
};

}  // namespace urnic::zerocopy::detail
