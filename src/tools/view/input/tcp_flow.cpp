#include "tools/view/input/tcp_flow.hpp"

#include <algorithm>

namespace urnic::view {

size_t TcpFlow::Held::cost() const {
  constexpr size_t bookkeeping_bytes = 128;
  return front.size() + bookkeeping_bytes;
}

bool TcpFlow::is_replaced_by(const TcpSegment& syn, Instant time, uint8_t vantage) const {
  if (!origin_) return false;
  const std::optional<Instant> ended_at = closed_at_ ? closed_at_ : reset_at_;
  return syn.sequence + 1 != *origin_ || (vantage == vantage_ && ended_at && *ended_at < time);
}

void TcpFlow::take(const TcpSegment& segment, Instant time, uint8_t vantage) {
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
    vantage_ = vantage;
  }
  if (is_syn) latest_ = 0;
  latest_ += static_cast<int32_t>(first - *origin_ - static_cast<uint32_t>(latest_));
  const int64_t place = latest_;
  const int64_t end = place + static_cast<int64_t>(segment.size);

  if (is_fin && !closed_at_) {
    closed_at_ = time;
    closed_behind_ = end;
  }
  if (segment.size == 0) return;
  if (place > next_) return hold(place, segment.front, segment.size, time);
  if (place < next_ && vantage == vantage_ && reader_.has_found_iwarp()) {
    resent_.emplace_back(place, std::min(end, next_));
  }
  deliver(place, segment.front, segment.size, time);
  deliver_held();
}

void TcpFlow::hold(int64_t place, ConstBytes front, size_t size, Instant time) {
  held_bytes_ +=
      held_.emplace(place, Held{{front.begin(), front.end()}, size, time})->second.cost();
}

void TcpFlow::deliver(int64_t place, ConstBytes front, size_t size, Instant time) {
  const auto known = static_cast<size_t>(next_ - place);
  if (known >= size) return;
  reader_.take(front.subspan(std::min(known, front.size())), size - known, time);
  next_ += static_cast<int64_t>(size - known);
}

void TcpFlow::deliver_held() {
  while (!held_.empty() && held_.begin()->first <= next_) {
    const auto& [place, held] = *held_.begin();
    deliver(place, held.front, held.size, held.time);
    held_bytes_ -= held.cost();
    held_.erase(held_.begin());
  }
}

void TcpFlow::give_up_gaps(size_t bytes_to_hold) {
  while (held_bytes_ > bytes_to_hold) {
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
  give_up_gaps(0);
  if (closed_at_ && closed_behind_ > next_)
    reader_.miss(static_cast<size_t>(closed_behind_ - next_));
  reader_.finish();
  mark_resent();
  if (closed_at_) reader_.add_ending(trace::StreamStep::close, *closed_at_);
  if (reset_at_) reader_.add_ending(trace::StreamStep::reset, *reset_at_);
}

}  // namespace urnic::view
