// Carries out a fault plan on the FPDUs that a process sends.
#pragma once

#include "adapter/core/counters.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/diagnostics/faults/rng.hpp"
#include "adapter/transport/iwarp/tcp/socket_set.hpp"

namespace urnic::faults {

class StreamFaults final : public tcp::FaultInjector {
 public:
  StreamFaults(const Plan& plan, uint64_t seed, core::Counters& counters)
      : plan_(plan), rng_(seed), counters_(counters) {}

  bool inject(const Address& peer, Bytes fpdu) override;
  Duration delay() const override { return plan_.delay; }

 private:
  const Plan& plan_;
  Rng rng_;
  core::Counters& counters_;
  uint64_t fpdus_ = 0;
};

}  // namespace urnic::faults
