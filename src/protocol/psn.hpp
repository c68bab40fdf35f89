// Packet sequence numbers: 24 bits that wrap, so only distances between them have meaning.
#pragma once

#include "base/identifiers.hpp"

namespace urnic::protocol {

class Psn {
 public:
  constexpr Psn() = default;
  constexpr explicit Psn(uint64_t value) : value_(static_cast<uint32_t>(value) & mask_24_bits) {}

  constexpr uint32_t value() const { return value_; }

  // The number nearest to `reference` that ends in these 24 bits. Engines count in 64 bits, which
  // never wrap, and use this at their edge.
  constexpr uint64_t near(uint64_t reference) const {
    const auto ahead = static_cast<int32_t>((value_ - static_cast<uint32_t>(reference)) << 8) >> 8;
    return reference + static_cast<uint64_t>(int64_t{ahead});
  }

  // The 64-bit value that an engine starts at. It is far enough from zero to count backwards.
  constexpr uint64_t widened() const { return uint64_t{1} << 24 | value_; }

  bool operator==(const Psn&) const = default;

 private:
  uint32_t value_ = 0;
};

}  // namespace urnic::protocol
