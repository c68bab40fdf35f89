// libdeflate computes the CRC, except on x86-64 with VPCLMULQDQ, where Debian 12's libdeflate 1.14
// folds only 128 bits at once. For a packet of 4 KiB on an AMD EPYC it takes 350 ns, our 256-bit
// folding 170 ns, and our 512-bit folding 110 ns, as ISA-L's does.
#include "protocol/crc32.hpp"

#include <libdeflate.h>

#include <cassert>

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

#define URNIC_WIDEST __attribute__((target("avx2,avx512f,pclmul,vpclmulqdq")))

constexpr size_t widest_bytes = 4 * block_bytes;

template <size_t Distance>
URNIC_WIDEST __m512i fold_widest(__m512i earlier, __m512i later) {
  const __m512i all = _mm512_maskz_broadcast_i32x4(0xffff, factors<Distance>());
  return _mm512_ternarylogic_epi64(_mm512_clmulepi64_epi128(earlier, all, 0x00),
                                   _mm512_clmulepi64_epi128(earlier, all, 0x11), later, 0x96);
}

// The same as take_strides(), for strides that are twice as long.
URNIC_WIDEST __m128i take_widest_strides(__m128i start, ConstBytes& bytes) {
  constexpr size_t stride = FoldedBytes::stride_bytes;
  const std::byte* next = bytes.data();
  __m512i first = _mm512_loadu_si512(next) ^ _mm512_zextsi128_si512(start);
  __m512i second = _mm512_loadu_si512(next + widest_bytes);
  __m512i third = _mm512_loadu_si512(next + 2 * widest_bytes);
  __m512i fourth = _mm512_loadu_si512(next + 3 * widest_bytes);
  for (size_t left = bytes.size() / stride - 1; left != 0; --left) {
    next += stride;
    first = fold_widest<stride>(first, _mm512_loadu_si512(next));
    second = fold_widest<stride>(second, _mm512_loadu_si512(next + widest_bytes));
    third = fold_widest<stride>(third, _mm512_loadu_si512(next + 2 * widest_bytes));
    fourth = fold_widest<stride>(fourth, _mm512_loadu_si512(next + 3 * widest_bytes));
  }
  bytes = bytes.last(bytes.size() % stride);
  const __m512i sum = fold_widest<widest_bytes>(fold_widest<2 * widest_bytes>(first, third),
                                                fold_widest<2 * widest_bytes>(second, fourth));
  const __m256i half = fold<vector_bytes>(_mm512_maskz_extracti64x4_epi64(0xf, sum, 0),
                                          _mm512_maskz_extracti64x4_epi64(0xf, sum, 1));
  return fold<block_bytes>(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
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
  if (bytes.size() >= FoldedBytes::stride_bytes && __builtin_cpu_supports("avx512f"))
    sum = take_widest_strides(fold<block_bytes>(sum, _mm_setzero_si128()), bytes);
  if (bytes.size() >= stride_bytes)
    sum = take_strides(fold<block_bytes>(sum, _mm_setzero_si128()), bytes);
  while (bytes.size() >= block_bytes) sum = fold<block_bytes>(sum, take<__m128i>(bytes));
  return ~remainder_of(bytes.empty() ? sum : take_words(sum, bytes));
}

URNIC_WIDE uint32_t remainder_of_strides(uint32_t start, ConstBytes bytes) {
  const __m128i first = _mm_cvtsi32_si128(static_cast<int>(start));
  return remainder_of(__builtin_cpu_supports("avx512f") ? take_widest_strides(first, bytes)
                                                        : take_strides(first, bytes));
}

// Shifts a remainder forward by `size` bytes, which is `Size` or that times a power of two.
template <size_t Size = FoldedBytes::stride_bytes>
URNIC_WIDE uint32_t shift(uint32_t remainder, size_t size) {
  if constexpr (Size < 4096) {
    if (size != Size) return shift<2 * Size>(remainder, size);
  }
  assert(size == Size);
  const __m128i start = _mm_cvtsi32_si128(static_cast<int>(remainder));
  return remainder_of(fold<Size - block_bytes>(start, _mm_setzero_si128()));
}

// A BTH alone is shorter than a block.
URNIC_WIDE uint32_t three_word_crc32(uint32_t crc, ConstBytes bytes, uint64_t ones) {
  const uint64_t first = (take<uint64_t>(bytes) | ones) ^ ~crc;
  const __m128i words = _mm_set_epi64x(take<uint32_t>(bytes), static_cast<int64_t>(first));
  return ~remainder_of(_mm_slli_si128(words, 4));
}

bool has_wide_crc32() {
  return __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx2");
}

bool suits_wide_crc32(ConstBytes bytes) {
  return bytes.size() >= block_bytes && bytes.size() % 4 == 0 && has_wide_crc32();
}
// NOLINTEND(portability-simd-intrinsics)
#endif

uint32_t crc32_of_front(uint32_t crc, ConstBytes bytes, uint64_t ones) {
#if defined(__x86_64__)
  if (suits_wide_crc32(bytes)) return wide_crc32(crc, bytes, ones);
  if (bytes.size() == 12 && has_wide_crc32()) return three_word_crc32(crc, bytes, ones);
#endif
  uint64_t first = 0;
  std::memcpy(&first, bytes.data(), sizeof first);
  first |= ones;
  return crc32(crc32(crc, bytes_of(first)), bytes.subspan(sizeof first));
}

}  // namespace

uint32_t crc32(uint32_t crc, ConstBytes bytes) {
  if (bytes.empty()) return crc;
#if defined(__x86_64__)
  if (suits_wide_crc32(bytes)) return wide_crc32(crc, bytes, 0);
#endif
  return libdeflate_crc32(crc, bytes.data(), bytes.size());
}

constinit const std::array<uint64_t, 2> FoldedBytes::factors{
    polynomial::power(polynomial::x, 8 * stride_bytes + 31),
    polynomial::power(polynomial::x, 8 * stride_bytes - 33)};
constinit const std::array<uint64_t, 2> FoldedBytes::castagnoli_factors{
    polynomial::power(polynomial::x, 8 * stride_bytes + 31, polynomial::castagnoli),
    polynomial::power(polynomial::x, 8 * stride_bytes - 33, polynomial::castagnoli)};

#if defined(__x86_64__)
bool FoldedBytes::is_supported() { return has_wide_crc32(); }
uint32_t FoldedBytes::remainder() const { return remainder_of_strides(0, vectors); }
uint32_t FoldedBytes::append(uint32_t crc, uint32_t remainder, size_t size) {
  return ~(shift(~crc, size) ^ remainder);
}
#else
bool FoldedBytes::is_supported() { return false; }
uint32_t FoldedBytes::remainder() const { return ~crc32(UINT32_MAX, vectors); }
uint32_t FoldedBytes::append(uint32_t crc, uint32_t remainder, size_t size) {
  return ~(polynomial::multiply(~crc, polynomial::power(polynomial::x, 8 * size)) ^ remainder);
}
#endif

uint32_t crc32_with_ones(uint32_t crc, ConstBytes bytes, uint64_t ones) {
#if defined(__x86_64__)
  // Behind a packet's headers, a whole MTU is whole strides.
  const size_t lead = bytes.size() % FoldedBytes::stride_bytes;
  if (lead != bytes.size() && lead >= sizeof ones && FoldedBytes::is_supported())
    return ~remainder_of_strides(~crc32_of_front(crc, bytes.first(lead), ones),
                                 bytes.subspan(lead));
#endif
  return crc32_of_front(crc, bytes, ones);
}

}  // namespace urnic::protocol
