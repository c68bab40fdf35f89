#include "adapter/core/pacer.hpp"

#include <algorithm>
#include <utility>

namespace urnic::core {

bool Pacer::refill(const Rate& rate) {
  const double bytes_per_tick =
      rate.bits_per_second / 8 / static_cast<double>(Duration(1s).count());
  const Time now = scheduler_.now();
  const Duration elapsed = now - std::exchange(refilled_at_, now);
  credit_bytes_ = std::min(credit_bytes_ + bytes_per_tick * static_cast<double>(elapsed.count()),
                           rate.burst_bytes);
  if (credit_bytes_ >= 0) return true;
  timer_.start_at(now + Duration(static_cast<int64_t>(-credit_bytes_ / bytes_per_tick) + 1));
  return false;
}

}  // namespace urnic::core
