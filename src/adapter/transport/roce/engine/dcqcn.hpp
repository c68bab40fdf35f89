// DCQCN's reaction point (Zhu et al., SIGCOMM 2015): a QP's rate falls with each CNP, and climbs
// back while none comes. Its timers are caught up on use, so an idle QP has none running.
#pragma once

#include "adapter/core/pacer.hpp"

namespace urnic::roce {

// A receiver sends at most one CNP for each QP in this time.
inline constexpr Duration cnp_interval = 50us;

class Dcqcn {
 public:
  Dcqcn(const base::Scheduler& scheduler, double line_bits_per_second)
      : scheduler_(scheduler), line_(line_bits_per_second), current_(line_), target_(line_) {}

  void on_cnp();

  // No limit while the QP runs at line rate.
  core::Rate rate() { return current_ < line_ ? reduced_rate() : core::Rate{}; }

 private:
  core::Rate reduced_rate();
  void catch_up();

  const base::Scheduler& scheduler_;
  double line_;
  double current_;
  double target_;
  double alpha_ = 1;  // How congested the path has been of late, from 0 to 1.
  uint32_t periods_without_cnp_ = 0;
  Time period_start_{};
};

}  // namespace urnic::roce
