// libdeflate picks PCLMULQDQ or Arm's CRC instructions at run time. Debian 12's release stops at
// 128 bits, so on CPUs that multiply 256 bits at once we fold the bulk ourselves.
#include "wire/crc32.hpp"

#include <libdeflate.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <array>

namespace urnic::wire {
namespace {

#if defined(__x86_64__)
// NOLINTBEGIN(portability-simd-intrinsics)
#define URNIC_WIDE __attribute__((target("avx2,vpclmulqdq")))

constexpr size_t vector_bytes = 32;
constexpr size_t stride_bytes = 4 * vector_bytes;

// Returns what `earlier` is worth `Distance` bytes further on, added to `later`.
template <size_t Distance>
URNIC_WIDE __m256i fold(__m256i earlier, __m256i later) {
  constexpr int64_t for_low_half = polynomial::power(polynomial::x, 8 * Distance + 31);
  constexpr int64_t for_high_half = polynomial::power(polynomial::x, 8 * Distance - 33);
  const __m256i factors =
      _mm256_set_epi64x(for_high_half, for_low_half, for_high_half, for_low_half);
  return _mm256_clmulepi64_epi128(earlier, factors, 0x00) ^
         _mm256_clmulepi64_epi128(earlier, factors, 0x11) ^ later;
}

URNIC_WIDE __m256i take_vector(ConstBytes& bytes) {
  const __m256i vector = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes.data()));
  bytes = bytes.subspan(vector_bytes);
  return vector;
}

// Folds all whole vectors into one with the same CRC, and leaves that and the tail to libdeflate.
URNIC_WIDE uint32_t wide_crc32(uint32_t crc, ConstBytes bytes) {
  __m256i first = take_vector(bytes) ^ _mm256_set_epi64x(0, 0, 0, ~crc);
  __m256i second = take_vector(bytes);
  __m256i third = take_vector(bytes);
  __m256i fourth = take_vector(bytes);
  while (bytes.size() >= stride_bytes) {
    first = fold<stride_bytes>(first, take_vector(bytes));
    second = fold<stride_bytes>(second, take_vector(bytes));
    third = fold<stride_bytes>(third, take_vector(bytes));
    fourth = fold<stride_bytes>(fourth, take_vector(bytes));
  }
  __m256i sum = fold<vector_bytes>(fold<2 * vector_bytes>(first, third),
                                   fold<2 * vector_bytes>(second, fourth));
  while (bytes.size() >= vector_bytes) sum = fold<vector_bytes>(sum, take_vector(bytes));

  alignas(vector_bytes) std::array<std::byte, 2 * vector_bytes> rest;
  _mm256_store_si256(reinterpret_cast<__m256i*>(rest.data()), sum);
  copy_bytes(&rest[vector_bytes], bytes);
  _mm256_zeroupper();
  return libdeflate_crc32(~0U, rest.data(), vector_bytes + bytes.size());
}
// NOLINTEND(portability-simd-intrinsics)
#endif

}  // namespace

uint32_t crc32(uint32_t crc, ConstBytes bytes) {
  if (bytes.empty()) return crc;
#if defined(__x86_64__)
  if (bytes.size() >= stride_bytes && __builtin_cpu_supports("vpclmulqdq") &&
      __builtin_cpu_supports("avx2")) {
    return wide_crc32(crc, bytes);
  }
#endif
  return libdeflate_crc32(crc, bytes.data(), bytes.size());
}

}  // namespace urnic::wire
