#include "adapter/transport/roce/engine/dcqcn.hpp"

#include <algorithm>

namespace urnic::roce {
namespace {

// The paper's values.
constexpr Duration period = 55us;
constexpr double gain = 1.0 / 256;
constexpr uint32_t fast_recovery_periods = 5;
constexpr double additive_step = 40e6;

// The paper enters hyper increase by a count of bytes, which a slow sender never reaches.
constexpr uint32_t periods_before_hyper_increase = 100;
constexpr double hyper_step = 400e6;
// At this rate a full packet takes a twelfth of the shortest RTO.
constexpr double least_rate = 100e6;

}  // namespace

void Dcqcn::on_cnp() {
  catch_up();
  target_ = current_;
  current_ = std::max(current_ * (1 - alpha_ / 2), least_rate);
  alpha_ += gain * (1 - alpha_);
  periods_without_cnp_ = 0;
  period_start_ = scheduler_.now();
}

void Dcqcn::catch_up() {
  for (const Time now = scheduler_.now(); current_ < line_ && now - period_start_ >= period;
       period_start_ += period) {
    alpha_ *= 1 - gain;
    if (++periods_without_cnp_ > fast_recovery_periods) {
      target_ += periods_without_cnp_ > periods_before_hyper_increase ? hyper_step : additive_step;
    }
    current_ = std::min((current_ + target_) / 2, line_);
  }
  if (current_ == line_) alpha_ = 1;
}

core::Rate Dcqcn::reduced_rate() {
  catch_up();
  return current_ < line_ ? core::Rate::of(current_, cnp_interval) : core::Rate{};
}

}  // namespace urnic::roce
