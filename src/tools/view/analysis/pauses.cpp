#include "tools/view/analysis/pauses.hpp"

#include <algorithm>
#include <utility>

namespace urnic::view {
namespace {

// A stall is this many times the usual time between the connection's packets.
constexpr Timestamp stall_factor = 10;
constexpr Timestamp shortest_stall = Duration(10us).count();
// One frame pauses a link of 10 Gbit/s for at most 3.4 ms.
constexpr Timestamp longest_pause = Duration(4ms).count();

Timestamp median_interval(const std::deque<Step>& packets) {
  std::vector<Timestamp> intervals;
  for (size_t index = 1; index < packets.size(); ++index) {
    intervals.push_back(packets[index].time - packets[index - 1].time);
  }
  const auto middle = intervals.begin() + (std::ssize(intervals) - 1) / 2;
  std::nth_element(intervals.begin(), middle, intervals.end());
  return *middle;
}

}  // namespace

void mark_stalls(RequestFlow& flow, std::span<const PauseFrame> pauses) {
  if (pauses.empty() || flow.steps.size() < 2) return;
  const Timestamp usual = std::min(median_interval(flow.steps), longest_pause);
  const auto first_from = [&](Timestamp time) {
    return std::ranges::lower_bound(pauses, time, {}, &PauseFrame::time);
  };
  for (std::deque<Step> packets = std::exchange(flow.steps, {}); !packets.empty();
       packets.pop_front()) {
    const Step& next = packets.front();
    const Timestamp start = flow.steps.empty() ? next.time : flow.steps.back().time;
    const bool is_stall = next.time - start >= std::max(shortest_stall, stall_factor * usual);
    // A sender goes on for a moment after it is told to pause.
    const std::span during(is_stall ? first_from(start - usual) : pauses.end(),
                           is_stall ? first_from(next.time) : pauses.end());
    // The pauses must cover the stall from its start to its end, or the connection was just idle.
    if (!during.empty() && during.front().time - start <= (next.time - start) / 2 &&
        next.time - during.back().time <= longest_pause) {
      Step stall{.time = next.time,
                 .psn = next.psn,
                 .value = next.time - start,
                 .bytes = static_cast<uint32_t>(during.size()),
                 .order = next.order,
                 .flags = Step::inferred,
                 .kind = Step::Kind::pause,
                 .side = next.side};
      for (const PauseFrame& pause : during) stall.code |= pause.priorities;
      flow.steps.push_back(stall);
    }
    flow.steps.push_back(next);
  }
}

}  // namespace urnic::view
