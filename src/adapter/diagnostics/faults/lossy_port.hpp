// A port that wraps another, and drops, delays, duplicates, marks or corrupts packets by a plan.
//
// A packet's faults follow from the seed, its opcode, and how many of that opcode came before it.
// So a run repeats even though timing changes the number of ACKs between two requests.
#pragma once

#include <map>

#include "adapter/core/counters.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/transport/roce/engine/port.hpp"
#include "base/scheduler.hpp"

namespace urnic::faults {

class LossyPort final : public roce::Port {
 public:
  LossyPort(const Plan& plan, uint64_t seed, roce::Port& inner, base::Scheduler& scheduler,
            core::Counters& counters);
  LossyPort(const LossyPort&) = delete;
  ~LossyPort() { flush_at_exit(); }

  // Sends what is delayed, so that a program may end as soon as it has its message.
  void flush_at_exit() { release_until(never); }

  void send(const roce::Batch& batch) override;
  size_t window_bytes() const override { return inner_.window_bytes(); }

 private:
  struct Faults {
    bool lost = false;
    bool reordered = false;
    bool duplicated = false;
    bool marked = false;
    std::optional<uint32_t> damaged_bit{};

    bool operator==(const Faults&) const = default;
  };

  struct DelayedBatch {
    roce::Batch batch;
    std::vector<std::byte> bytes;
  };

  Faults draw_faults(ConstBytes packet);
  void apply(const Faults& faults, roce::Batch packet);
  void send_after(const roce::Batch& batch, Duration delay);
  void release_until(Time time);

  const Plan& plan_;
  uint64_t seed_;
  roce::Port& inner_;
  base::Scheduler& scheduler_;
  core::Counters& counters_;
  std::array<uint64_t, 256> sent_by_opcode_{};
  std::multimap<Time, DelayedBatch> delayed_;
  size_t delayed_bytes_ = 0;
  base::Timer timer_;
};

}  // namespace urnic::faults
