#include "tools/view/input/tcp_flow.hpp"

#include <algorithm>
#include <cassert>

namespace urnic::view {

size_t TcpFlow::OutOfOrderSegment::cost() const {
  constexpr size_t bookkeeping_bytes = 128;
  return front.size() + bookkeeping_bytes;
}

bool TcpFlow::is_replaced_by(const TcpSegment& syn, Timestamp time, uint8_t capture_point) const {
  if (!origin_) return false;
  const std::optional<Timestamp> ended_at = closed_at_ ? closed_at_ : reset_at_;
  return syn.sequence + 1 != *origin_ ||
         (capture_point == capture_point_ && ended_at && *ended_at < time);
}

void TcpFlow::take(const TcpSegment& segment, Timestamp time, uint8_t capture_point) {
  if (segment.has(TcpSegment::reset)) {
    if (!reset_at_) reset_at_ = time;
    return;
  }
  const bool is_syn = segment.has(TcpSegment::syn);
  const bool is_fin = segment.has(TcpSegment::fin);
  if (segment.size == 0 && !is_syn && !is_fin) return;
  const uint32_t first = segment.sequence + (is_syn ? 1 : 0);
  if (!origin_) {
    origin_ = first;
    capture_point_ = capture_point;
  }
  if (is_syn) latest_ = 0;
  latest_ += static_cast<int32_t>(first - *origin_ - static_cast<uint32_t>(latest_));
  const int64_t offset = latest_;
  const int64_t end = offset + static_cast<int64_t>(segment.size);

  if (is_fin && !closed_at_) {
    closed_at_ = time;
    fin_offset_ = end;
  }
  if (segment.size == 0) return;
  if (offset > next_) return hold(offset, segment.front, segment.size, time);
  if (offset < next_ && capture_point == capture_point_ && reader_.has_found_iwarp()) {
    resent_.emplace_back(offset, std::min(end, next_));
  }
  deliver(offset, segment.front, segment.size, time);
  deliver_held();
}

void TcpFlow::hold(int64_t offset, ConstBytes front, size_t size, Timestamp time) {
  held_bytes_ += held_.emplace(offset, OutOfOrderSegment{{front.begin(), front.end()}, size, time})
                     ->second.cost();
}

void TcpFlow::deliver(int64_t offset, ConstBytes front, size_t size, Timestamp time) {
  assert(offset <= next_);
  const auto known = static_cast<size_t>(next_ - offset);
  if (known >= size) return;
  reader_.take(front.subspan(std::min(known, front.size())), size - known, time);
  next_ += static_cast<int64_t>(size - known);
}

void TcpFlow::deliver_held() {
  while (!held_.empty() && held_.begin()->first <= next_) {
    const auto& [offset, held] = *held_.begin();
    deliver(offset, held.front, held.size, held.time);
    held_bytes_ -= held.cost();
    held_.erase(held_.begin());
  }
}

void TcpFlow::skip_gaps(size_t bytes_to_hold) {
  while (held_bytes_ > bytes_to_hold) {
    assert(!held_.empty() && held_.begin()->first > next_);
    reader_.miss(static_cast<size_t>(held_.begin()->first - next_));
    next_ = held_.begin()->first;
    deliver_held();
  }
}

void TcpFlow::mark_resent() {
  std::ranges::sort(resent_);
  auto range = resent_.begin();
  for (Step& step : reader_.steps()) {
    if (step.kind != Step::Kind::fpdu) continue;
    const auto start = static_cast<int64_t>(step.psn);
    const auto size =
        static_cast<int64_t>(protocol::fpdu_bytes_around(step.rdmap().header_bytes() + step.bytes));
    while (range != resent_.end() && range->second <= start) ++range;
    if (range != resent_.end() && range->first < start + size) step.flags |= Step::resent;
  }
}

void TcpFlow::finish() {
  skip_gaps(0);
  if (closed_at_ && fin_offset_ > next_) reader_.miss(static_cast<size_t>(fin_offset_ - next_));
  reader_.finish();
  mark_resent();
  if (closed_at_) reader_.add_close(trace::StreamStep::close, *closed_at_);
  if (reset_at_) reader_.add_close(trace::StreamStep::reset, *reset_at_);
}

}  // namespace urnic::view
