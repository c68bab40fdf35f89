// Hands out the process's event offers to its CQs.
#pragma once

#include <bitset>

#include "fabric/event_offer.hpp"

namespace urnic::runtime {

class EventOffers {
 public:
  explicit EventOffers(fabric::EventOffers& offers) : offers_(offers) {}

  // Returns 0 if none is left.
  uint16_t find_free() const {
    if (taken_count_ == count - 1) return 0;
    uint16_t index = latest_;
    do {
      index = static_cast<uint16_t>(index % (count - 1) + 1);
    } while (is_taken_[index]);
    return index;
  }
  void take(uint16_t index) {
    is_taken_[latest_ = index] = true;
    ++taken_count_;
  }
  void give_back(uint16_t index) {
    is_taken_[index] = false;
    --taken_count_;
  }
  fabric::EventOffer& operator[](uint16_t index) const { return offers_[index]; }

  uint32_t next_channel_number() { return ++channels_; }

 private:
  static constexpr size_t count = std::tuple_size_v<fabric::EventOffers>;

  fabric::EventOffers& offers_;
  std::bitset<count> is_taken_;
  size_t taken_count_ = 0;
  uint16_t latest_ = 0;
  uint32_t channels_ = 0;
};

}  // namespace urnic::runtime
