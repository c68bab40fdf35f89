// Lets a local peer raise an armed CQ's completion event, so that the thread which sleeps on the
// completion channel wakes at once, and not by way of the progress thread.
//
// The CQ's owner opens the offer when the CQ is armed. A peer takes it before it publishes a
// message that will give that CQ a CQE, then adds 1 to the channel's eventfd, and then marks it as
// posted. The owner posts no count of its own for the event of an offer that was taken.
#pragma once

#include <array>
#include <bit>

#include "base/shared_atomic.hpp"

namespace urnic::fabric {

struct EventOffer {
  // While an offer is `closed`, only a doorbell reaches its CQ.
  enum class State : uint32_t { closed, unarmed, open, taken, posted };

  struct Value {
    State state;
    uint32_t channel;  // A process never gives two completion channels the same number.
  };

  Value load() const { return std::bit_cast<Value>(word.load()); }
  void store(Value value) { word.store(std::bit_cast<uint64_t>(value)); }
  // Fails if the offer is no longer `seen`.
  bool move(Value seen, State to) {
    auto expected = std::bit_cast<uint64_t>(seen);
    return word.compare_exchange_strong(expected, std::bit_cast<uint64_t>(Value{to, seen.channel}));
  }

  base::SharedAtomic<uint64_t> word;
  std::atomic<int> descriptor;  // The owner's, of the channel's eventfd.
};

// Offer 0 is always closed. It stands for any CQ that has none.
using EventOffers = std::array<EventOffer, 4096>;

}  // namespace urnic::fabric
