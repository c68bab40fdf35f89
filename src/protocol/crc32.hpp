// CRC-32 as Ethernet and zlib define it, and the arithmetic of its polynomials.
#pragma once

#include <array>

#include "base/bytes.hpp"

namespace urnic::protocol {

// Continues `crc`, which is 0 at the start. Uses the widest carry-less multiply that the CPU has.
uint32_t crc32(uint32_t crc, ConstBytes bytes);

// The same for at least 8 bytes, of whose first 8 the bits in `ones` count as set.
uint32_t crc32_with_ones(uint32_t crc, ConstBytes bytes, uint64_t ones);

// On x86-64 with VPCLMULQDQ, a loop may fold bytes while it copies them. It starts from a stride of
// zeroes, and for each stride multiplies the halves of their 16-byte lanes by `factors`, and adds.
struct alignas(64) FoldedBytes {
  static constexpr size_t stride_bytes = 256;
  static bool is_supported();
  // For CRC-32, and for CRC-32C.
  static const std::array<uint64_t, 2> factors;
  static const std::array<uint64_t, 2> castagnoli_factors;

  // The CRC's remainder for the bytes alone, with no initial or final inversion.
  uint32_t remainder() const;
  // Continues `crc` over `size` bytes that have `remainder`. The size is an MTU.
  static uint32_t append(uint32_t crc, uint32_t remainder, size_t size);

  std::array<std::byte, stride_bytes> vectors;
};

// A polynomial modulo the CRC's own, in the CRC's bit order: bit 31 is the constant term.
namespace polynomial {

inline constexpr uint32_t modulus = 0xedb88320;
inline constexpr uint32_t castagnoli = 0x82f63b78;
inline constexpr uint32_t one = 1U << 31;
inline constexpr uint32_t x = one >> 1;
inline constexpr uint32_t inverse_of_x = modulus << 1 | 1;

constexpr uint32_t multiply(uint32_t left, uint32_t right, uint32_t divisor = modulus) {
  uint32_t product = 0;
  for (; left != 0; left <<= 1) {
    product ^= right & (0 - (left >> 31));
    right = right >> 1 ^ (divisor & (0 - (right & 1)));
  }
  return product;
}

constexpr uint32_t power(uint32_t base, uint64_t exponent, uint32_t divisor = modulus) {
  uint32_t result = one;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) result = multiply(result, base, divisor);
    base = multiply(base, base, divisor);
  }
  return result;
}

static_assert(multiply(x, inverse_of_x) == one);

}  // namespace polynomial
}  // namespace urnic::protocol
