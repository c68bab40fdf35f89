// The random numbers behind injected faults.
#pragma once

#include <cstdint>

namespace urnic::faults {

// SplitMix64.
class Rng {
 public:
  explicit Rng(uint64_t seed) : state_(seed) {}

  uint64_t next() {
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }

  bool hits(double chance) { return static_cast<double>(next() >> 11) * 0x1p-53 < chance; }

 private:
  uint64_t state_;
};

}  // namespace urnic::faults
