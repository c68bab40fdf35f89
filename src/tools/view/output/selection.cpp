#include "tools/view/output/selection.hpp"

#include <algorithm>
#include <cassert>

#include "tools/view/analysis/findings.hpp"

namespace urnic::view {
namespace {

// These keep a page quick to open.
constexpr size_t max_ops = 20'000;
constexpr size_t max_steps = 100'000;
constexpr size_t min_steps_per_op = 600;
constexpr size_t max_steps_per_op = 20'000;

constexpr size_t min_bins = 24;
constexpr size_t max_bins = 160;

class OpSelector {
 public:
  OpSelector(const Recording& recording, size_t steps_per_op)
      : recording_(recording), steps_per_op_(steps_per_op), chosen_(recording.ops.size()) {}

  size_t cost_of(size_t index) const {
    return std::max(std::min(recording_.ops[index].steps.size(), steps_per_op_),
                    max_steps / max_ops);
  }

  // Selects operations in order, until they fill `percent` of the remaining room.
  template <typename Iterator>
  void take(Iterator first, Iterator last, size_t percent, size_t stride = 1) {
    const size_t room_to_leave = room_ - room_ * percent / 100;
    for (size_t at = 0; at < static_cast<size_t>(last - first); at += stride) {
      const size_t index = first[static_cast<ptrdiff_t>(at)];
      if (chosen_[index]) continue;
      if (room_ < room_to_leave + cost_of(index)) return;
      room_ -= cost_of(index);
      chosen_[index] = true;
    }
  }

  void sample(const std::vector<size_t>& indexes, size_t percent) {
    size_t cost = 0;
    for (const size_t index : indexes) cost += chosen_[index] ? 0 : cost_of(index);
    take(indexes.begin(), indexes.end(), percent,
         std::max<size_t>(divide_up(cost, room_ * percent / 100 + 1), 1));
  }

  // It may exceed the room, since the plots have few bars.
  void insist_on(size_t index) {
    if (!chosen_[index]) room_ -= std::min(room_, cost_of(index));
    chosen_[index] = true;
  }

  bool is_chosen(size_t index) const { return chosen_[index]; }

 private:
  const Recording& recording_;
  size_t steps_per_op_;
  size_t room_ = max_steps;
  std::vector<bool> chosen_;
};

// Spreads an operation's bytes over the bins from `start` to its end.
void spread_bytes(const Op& op, size_t number, Timestamp start, Plots& plots) {
  const auto width = static_cast<double>(plots.bin_width);
  const double from = static_cast<double>(start - plots.start) / width;
  const double to = static_cast<double>(op.end + 1 - plots.start) / width;
  for (auto bin = static_cast<size_t>(from);
       static_cast<double>(bin) < to && bin < plots.bins.size(); ++bin) {
    const double overlap =
        std::min(to, static_cast<double>(bin + 1)) - std::max(from, static_cast<double>(bin));
    const double bytes = op.length * (to > from ? overlap / (to - from) : 1);
    plots.bins[bin].bytes += bytes;
    plots.bins[bin].causes[Plots::throughput].consider(number, bytes);
  }
}

}  // namespace

Selection select_ops(const Recording& recording, Range range, const Plots& plots) {
  assert(range.first != 0);
  std::vector<size_t> all;
  std::vector<size_t> failed;
  std::vector<size_t> anomalous;
  size_t packets = 0;
  for (size_t index = range.first - 1; index < std::min(range.last, recording.ops.size());
       ++index) {
    const Op& op = recording.ops[index];
    all.push_back(index);
    packets += packets_seen(op);
    if (op.status == Status::failed) failed.push_back(index);
    if (std::ranges::any_of(op.steps, is_anomaly)) anomalous.push_back(index);
  }
  Selection selection{{all.size(), failed.size(), anomalous.size(), packets}};
  selection.steps_per_op =
      std::clamp(max_steps / std::max<size_t>(all.size(), 1), min_steps_per_op, max_steps_per_op);

  OpSelector selector(recording, selection.steps_per_op);
  selector.take(failed.begin(), failed.end(), 50);
  for (const Plots::Bin& bin : plots.bins) {
    for (const Plots::Cause& cause : bin.causes) {
      if (cause.op != 0) selector.insist_on(cause.op - 1);
    }
  }
  selector.take(anomalous.begin(), anomalous.end(), 25);
  selector.sample(anomalous, 33);
  selector.take(all.begin(), all.end(), 25);
  selector.take(all.rbegin(), all.rend(), 20);
  selector.sample(all, 100);
  std::ranges::copy_if(all, std::back_inserter(selection.ops),
                       [&](size_t index) { return selector.is_chosen(index); });
  return selection;
}

std::vector<bool> select_steps(const Op& op, size_t limit) {
  const size_t count = op.steps.size();
  std::vector<bool> kept(count, count <= limit);
  size_t room = limit / 2;
  for (size_t index = 0; index < count; ++index) {
    const Step& step = op.steps[index];
    const bool is_at_an_end = index < limit / 4 || index + limit / 4 >= count;
    const bool is_plain_resend = step.has(Step::resent) && !step.has(Step::lost);
    if (is_at_an_end) {
      kept[index] = true;
    } else if (room > 0 && is_anomaly(step) && !is_plain_resend) {
      kept[index] = true;
      --room;
    }
  }
  return kept;
}

Plots plot(const Recording& recording, Range range) {
  const size_t last = std::min(range.last, recording.ops.size());
  if (range.first > last) return {};
  Plots plots{recording.ops[range.first - 1].start};
  Timestamp finish = plots.start;
  for (size_t index = range.first - 1; index < last; ++index)
    finish = std::max(finish, recording.ops[index].end);
  plots.bins.resize(std::clamp(2 * (last + 1 - range.first), min_bins, max_bins));
  plots.bin_width = (finish - plots.start) / std::ssize(plots.bins) + 1;
  const auto bin_at = [&](Timestamp time) {
    return static_cast<size_t>(std::clamp<Timestamp>((time - plots.start) / plots.bin_width, 0,
                                                     std::ssize(plots.bins) - 1));
  };

  std::vector<Timestamp> latest_ends(recording.connections.size());
  std::vector<std::vector<Timestamp>> latencies(plots.bins.size());
  for (size_t index = range.first - 1; index < last; ++index) {
    const Op& op = recording.ops[index];
    size_t latest_bin = 0;
    double resent_there = 0;
    for (const Step& step : op.steps) {
      if (!step.has(Step::resent) || step.has(Step::inferred)) continue;
      const size_t bin = bin_at(step.time);
      resent_there = std::exchange(latest_bin, bin) == bin ? resent_there + 1 : 1;
      ++plots.bins[bin].retransmits;
      plots.bins[bin].causes[Plots::retransmits].consider(index + 1, resent_there);
    }
    if (op.status != Status::ok || !is_request(op.work)) continue;
    // An operation moves no bytes while it is queued behind the previous one.
    Timestamp& previous_end = latest_ends[op.connection];
    if (op.work != Work::flush)
      spread_bytes(op, index + 1, std::clamp(previous_end, op.start, op.end), plots);
    previous_end = op.end;
    latencies[bin_at(op.end)].push_back(op.end - op.start);
    plots.bins[bin_at(op.end)].causes[Plots::latency].consider(
        index + 1, static_cast<double>(op.end - op.start));
  }
  for (size_t bin = 0; bin < latencies.size(); ++bin) {
    std::vector<Timestamp>& values = latencies[bin];
    if (values.empty()) continue;
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::nth_element(values.begin(), middle, values.end());
    plots.bins[bin].median_latency = *middle;
    plots.bins[bin].worst_latency = *std::max_element(middle, values.end());
  }
  return plots;
}

}  // namespace urnic::view
