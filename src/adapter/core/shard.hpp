// A shard is a group of CQs and SRQs, with the halves of the QPs that use them. The short path
// needs only the lock of one shard, so threads that have their own CQs do not wait for each other.
// Everything else takes the adapter's lock, which includes every shard's.
//
// Under a shard's lock alone, a thread may change that shard's queues, channels and counts. It may
// read, but not change, what belongs to the whole adapter: keys, QP states and the scheduler.
#pragma once

#include "adapter/core/counters.hpp"

namespace urnic::core {

// Shard 0 has no lock of its own. It holds whatever has no other shard.
inline constexpr uint8_t shard_count = 9;

// What a poll on the short path did. After `declined`, the general path must poll too.
enum class Polled : uint8_t { nothing, worked, declined = 3 };

inline Polled& operator|=(Polled& left, Polled right) {
  return left = static_cast<Polled>(raw(left) | raw(right));
}

struct alignas(false_sharing_bytes) Shard {
  Counters* counters = nullptr;
  uint64_t completions = 0;  // CQEs so far.
  uint64_t receives = 0;     // Those of them that were successful receives.
  uint32_t queues = 0;
  uint8_t index = 0;
};

// A CQ's or an SRQ's place in a shard. It gets one with its first QP, and keeps it.
class ShardMember {
 public:
  ShardMember(const ShardMember&) = delete;

  Shard* shard() const { return shard_; }
  void join(Shard& shard) {
    if (shard_ != nullptr) return;
    shard_ = &shard;
    ++shard.queues;
  }

 protected:
  ShardMember() = default;
  ~ShardMember() {
    if (shard_ != nullptr) --shard_->queues;
  }

 private:
  Shard* shard_ = nullptr;
};

}  // namespace urnic::core
