// Chooses the operations and steps that fit in a page, and computes plots over all operations.
#pragma once

#include "tools/view/model/recording.hpp"
#include "tools/view/output/output_file.hpp"

namespace urnic::view {

struct Plots {
  // The operation that adds most to a bar, by its number, or 0.
  struct Cause {
    void consider(size_t number, double amount) {
      if (amount > share) *this = {number, amount};
    }

    size_t op = 0;
    double share = -1;
  };
  enum Kind : size_t { throughput, latency, retransmits, kinds };

  struct Bin {
    double bytes = 0;
    Timestamp median_latency = 0;
    Timestamp worst_latency = 0;
    uint64_t retransmits = 0;
    std::array<Cause, kinds> causes{};
  };

  Timestamp start = 0;
  Timestamp bin_width = 1;
  std::vector<Bin> bins;
};

Plots plot(const Recording& recording, Range range);

struct Selection {
  // Counts all operations in the range, selected or not.
  struct Totals {
    size_t ops;
    size_t failed;
    size_t anomalous;
    size_t packets;
  } totals{};
  std::vector<size_t> ops;  // Indexes, in order.
  size_t steps_per_op = 0;
};

// Prefers failures and the causes of the plots' bars, then other anomalies, then the start, the end
// and an even sample.
Selection select_ops(const Recording& recording, Range range, const Plots& plots = {});

// Chooses up to about `limit` steps: those at both ends, and the anomalies between them.
std::vector<bool> select_steps(const Op& op, size_t limit);

}  // namespace urnic::view
