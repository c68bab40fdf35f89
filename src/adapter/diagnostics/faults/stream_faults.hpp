// Carries out a fault plan on the FPDUs that a process sends.
#pragma once

#include "adapter/core/counters.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/diagnostics/faults/rng.hpp"
#include "base/address.hpp"

namespace urnic::faults {

class StreamFaults {
 public:
  StreamFaults(const Plan& plan, uint64_t seed, core::Counters& counters)
      : plan_(plan), rng_(seed), counters_(counters) {}

  // May corrupt the FPDU. Returns whether to reset the connection instead of sending it.
  bool inject(const Address& peer, Bytes fpdu);
  Duration delay() const { return plan_.delay; }

 private:
  const Plan& plan_;
  Rng rng_;
  core::Counters& counters_;
  uint64_t fpdus_ = 0;
};

}  // namespace urnic::faults
