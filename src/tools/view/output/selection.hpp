// What of a long story goes into a page: a choice of operations and steps, and plots of them all.
#pragma once

#include "tools/view/model/recording.hpp"
#include "tools/view/output/output_file.hpp"

namespace urnic::view {

struct Selection {
  std::vector<size_t> ops;  // Indexes, in order.
  size_t steps_per_op = 0;
};

// Failures come first, then other trouble, then the start, the end and an even sample.
Selection select_ops(const Story& story, Range range);

// Which steps to keep, of at most about `limit`: both ends, and the trouble in between.
std::vector<bool> select_steps(const Op& op, size_t limit);

struct Plots {
  struct Bin {
    double bytes = 0;
    Instant median_latency = 0;
    Instant worst_latency = 0;
    uint64_t retransmits = 0;
  };

  Instant start = 0;
  Instant bin_width = 1;
  std::vector<Bin> bins;
};

Plots plot(const Story& story, Range range);

}  // namespace urnic::view
