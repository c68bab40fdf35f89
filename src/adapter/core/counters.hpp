// Traffic and drop counts. Each shard has a set, which is written under its lock. The daemon and
// `urnic stats` read them through shared memory at any time.
#pragma once

#include <array>
#include <atomic>
#include <string_view>

#include "base/bytes.hpp"

namespace urnic::core {

// X(group, name): `urnic stats --json` shows it as "group": {"name": count}.
#define URNIC_COUNTERS(X)      \
  X(direct, requests)          \
  X(direct, requests_served)   \
  X(direct, bytes)             \
  X(direct, single_copy_bytes) \
  X(direct, mapped_requests)   \
  X(direct, shared_copies)     \
  X(direct, rnr_waits)         \
  X(wire, requests)            \
  X(wire, requests_served)     \
  X(wire, bytes)               \
  X(wire, packets_sent)        \
  X(wire, packets_received)    \
  X(wire, packets_resent)      \
  X(wire, packets_forwarded)   \
  X(wire, octets_sent)         \
  X(wire, octets_received)     \
  X(wire, duplicate_requests)  \
  X(wire, sequence_naks)       \
  X(wire, naks_received)       \
  X(wire, rnr_waits)           \
  X(wire, timeouts)            \
  X(wire, ecn_marks)           \
  X(wire, cnps_sent)           \
  X(wire, cnps_received)       \
  X(drops, malformed)          \
  X(drops, bad_icrc)           \
  X(drops, no_such_qp)         \
  X(drops, wrong_source)       \
  X(drops, wrong_service)      \
  X(drops, wrong_qkey)         \
  X(drops, out_of_sequence)    \
  X(drops, no_receive)         \
  X(drops, refused_request)    \
  X(drops, unreachable)        \
  X(drops, port_down)          \
  X(faults, lost)              \
  X(faults, reordered)         \
  X(faults, duplicated)        \
  X(faults, corrupted)         \
  X(faults, marked)            \
  X(strict, findings)

enum class Counter : uint8_t {
#define URNIC_ENUMERATOR(group, name) group##_##name,
  URNIC_COUNTERS(URNIC_ENUMERATOR)
#undef URNIC_ENUMERATOR
};

struct CounterName {
  std::string_view group;
  std::string_view name;
};

inline constexpr std::array counter_names{
#define URNIC_NAME(group, name) CounterName{#group, #name},
    URNIC_COUNTERS(URNIC_NAME)
#undef URNIC_NAME
};

using Totals = std::array<uint64_t, counter_names.size()>;

inline void add(const Totals& more, Totals& to) {
  for (size_t index = 0; index < to.size(); ++index) to[index] += more[index];
}

class alignas(false_sharing_bytes) Counters {
 public:
  [[gnu::always_inline]] void add(Counter counter, uint64_t amount = 1) {
    // There is one writer, so this needs no locked instruction.
    values_[raw(counter)].store((*this)[counter] + amount, std::memory_order_relaxed);
  }

  uint64_t operator[](Counter counter) const {
    return values_[raw(counter)].load(std::memory_order_relaxed);
  }

  void add_to(Totals& totals) const {
    for (size_t index = 0; index < totals.size(); ++index) totals[index] += values_[index];
  }

 private:
  std::array<std::atomic<uint64_t>, counter_names.size()> values_{};
};

}  // namespace urnic::core
