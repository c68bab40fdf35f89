// libdeflate computes the CRC, except on x86-64 with VPCLMULQDQ, where Debian 12's libdeflate 1.14
// folds only 128 bits at once. On an AMD EPYC our 256-bit folding takes 207 ns for a 4,140-byte
// packet and 1,390 ns for 32 KiB, against its 351 and 2,710 ns. libdeflate 1.26 is as fast as ours.
#include "protocol/crc32.hpp"

#include <libdeflate.h>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace urnic::protocol {
namespace {

#if defined(__x86_64__)
// NOLINTBEGIN(portability-simd-intrinsics)
#define URNIC_WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))

constexpr size_t block_bytes = 16;
constexpr size_t vector_bytes = 2 * block_bytes;
constexpr size_t stride_bytes = 4 * vector_bytes;

template <size_t Distance>
URNIC_WIDE __m128i factors() {
  constexpr int64_t for_low_half = polynomial::power(polynomial::x, 8 * Distance + 31);
  constexpr int64_t for_high_half =
      polynomial::multiply(for_low_half, polynomial::power(polynomial::inverse_of_x, 64));
  return _mm_set_epi64x(for_high_half, for_low_half);
}

// These two shift `earlier` forward by `Distance` bytes, modulo the polynomial, and add `later`.
template <size_t Distance>
URNIC_WIDE __m128i fold(__m128i earlier, __m128i later) {
  return _mm_clmulepi64_si128(earlier, factors<Distance>(), 0x00) ^
         _mm_clmulepi64_si128(earlier, factors<Distance>(), 0x11) ^ later;
}

template <size_t Distance>
URNIC_WIDE __m256i fold(__m256i earlier, __m256i later) {
  const __m256i both = _mm256_broadcastsi128_si256(factors<Distance>());
  return _mm256_clmulepi64_epi128(earlier, both, 0x00) ^
         _mm256_clmulepi64_epi128(earlier, both, 0x11) ^ later;
}

template <typename Vector>
URNIC_WIDE Vector take(ConstBytes& bytes) {
  Vector vector;
  std::memcpy(&vector, bytes.data(), sizeof vector);
  bytes = bytes.subspan(sizeof vector);
  return vector;
}

// Folds all whole strides into one block with the same CRC.
URNIC_WIDE __m128i take_strides(__m128i start, ConstBytes& bytes) {
  __m256i first = take<__m256i>(bytes) ^ _mm256_zextsi128_si256(start);
  __m256i second = take<__m256i>(bytes);
  __m256i third = take<__m256i>(bytes);
  __m256i fourth = take<__m256i>(bytes);
  while (bytes.size() >= stride_bytes) {
    first = fold<stride_bytes>(first, take<__m256i>(bytes));
    second = fold<stride_bytes>(second, take<__m256i>(bytes));
    third = fold<stride_bytes>(third, take<__m256i>(bytes));
    fourth = fold<stride_bytes>(fourth, take<__m256i>(bytes));
  }
  const __m256i sum = fold<vector_bytes>(fold<2 * vector_bytes>(first, third),
                                         fold<2 * vector_bytes>(second, fourth));
  return fold<block_bytes>(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
}

// The quotient of x to the 95 by the CRC's polynomial.
constexpr uint64_t reciprocal() {
  uint64_t quotient = 0;
  for (unsigned bit = 0; bit < 64; ++bit) {
    quotient |= uint64_t{polynomial::power(polynomial::x, 31 + bit) & 1} << bit;
  }
  return quotient;
}

// Folds a block to 96 bits, and divides those by Barrett's method.
URNIC_WIDE uint32_t remainder_of(__m128i block) {
  constexpr int64_t modulus = int64_t{polynomial::modulus} << 1 | 1;
  constexpr auto inverse = static_cast<int64_t>(reciprocal());
  const __m128i divisor = _mm_set_epi64x(modulus, inverse);
  const __m128i folded = _mm_clmulepi64_si128(block, factors<8>(), 0x00) ^ _mm_srli_si128(block, 8);
  const __m128i quotient = _mm_clmulepi64_si128(folded, divisor, 0x00);
  return _mm_extract_epi32(folded ^ _mm_clmulepi64_si128(quotient, divisor, 0x10), 2);
}

// Shifts `sum` forward by the 4, 8 or 12 bytes of `rest`, and adds them. A whole block ends with
// them.
URNIC_WIDE __m128i take_words(__m128i sum, ConstBytes rest) {
  const __m128i last =
      _mm_loadu_si128(reinterpret_cast<const __m128i*>(std::to_address(rest.end()) - block_bytes));
  if (rest.size() == 4) return fold<4>(sum, last & _mm_set_epi32(-1, 0, 0, 0));
  if (rest.size() == 8) return fold<8>(sum, last & _mm_set_epi32(-1, -1, 0, 0));
  return fold<12>(sum, last & _mm_set_epi32(-1, -1, -1, 0));
}

// For at least one block of whole words.
URNIC_WIDE uint32_t wide_crc32(uint32_t crc, ConstBytes bytes, uint64_t ones) {
  __m128i sum = (take<__m128i>(bytes) | _mm_cvtsi64_si128(static_cast<int64_t>(ones))) ^
                _mm_cvtsi32_si128(static_cast<int>(~crc));
  if (bytes.size() >= stride_bytes)
    sum = take_strides(fold<block_bytes>(sum, _mm_setzero_si128()), bytes);
  while (bytes.size() >= block_bytes) sum = fold<block_bytes>(sum, take<__m128i>(bytes));
  return ~remainder_of(bytes.empty() ? sum : take_words(sum, bytes));
}

bool suits_wide_crc32(ConstBytes bytes) {
  return bytes.size() >= block_bytes && bytes.size() % 4 == 0 &&
         __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2");
}
// NOLINTEND(portability-simd-intrinsics)
#endif

}  // namespace

uint32_t crc32(uint32_t crc, ConstBytes bytes) {
  if (bytes.empty()) return crc;
#if defined(__x86_64__)
  if (suits_wide_crc32(bytes)) return wide_crc32(crc, bytes, 0);
#endif
  return libdeflate_crc32(crc, bytes.data(), bytes.size());
}

uint32_t crc32_with_ones(uint32_t crc, ConstBytes bytes, uint64_t ones) {
#if defined(__x86_64__)
  if (suits_wide_crc32(bytes)) return wide_crc32(crc, bytes, ones);
#endif
  uint64_t first = 0;
  std::memcpy(&first, bytes.data(), sizeof first);
  first |= ones;
  return crc32(crc32(crc, bytes_of(first)), bytes.subspan(sizeof first));
}

}  // namespace urnic::protocol
