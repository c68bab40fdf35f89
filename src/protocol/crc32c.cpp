#include "protocol/crc32c.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <array>

#include "protocol/crc32.hpp"

namespace urnic::protocol {
namespace {

using Table = std::array<uint32_t, 256>;

constexpr Table byte_table = [] {
  using polynomial::castagnoli;
  Table table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? castagnoli : 0);
    table[byte] = crc;
  }
  return table;
}();

constexpr uint32_t add_byte(uint32_t crc, uint8_t byte) {
  return crc >> 8 ^ byte_table[(crc ^ byte) & 0xff];
}

uint32_t add_bytes(uint32_t crc, ConstBytes bytes) {
  for (const std::byte byte : bytes) crc = add_byte(crc, raw(byte));
  return crc;
}

#if defined(__x86_64__)
#define URNIC_CRC_TARGET __attribute__((target("sse4.2")))
bool has_crc_instruction() { return __builtin_cpu_supports("sse4.2"); }
URNIC_CRC_TARGET uint64_t add_word(uint64_t crc, uint64_t word) { return _mm_crc32_u64(crc, word); }
#elif defined(__aarch64__)
#define URNIC_CRC_TARGET
bool has_crc_instruction() { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }
uint64_t add_word(uint64_t crc, uint64_t word) {
  asm(".arch_extension crc\n crc32cx %w0, %w0, %1" : "+r"(crc) : "r"(word));
  return crc;
}
#endif

#ifdef URNIC_CRC_TARGET
// The instruction takes three cycles and can start in each, so three lanes run side by side.
constexpr size_t lane_bytes = 448;

// For each byte of a CRC, its contribution after `lane_bytes` more zero bytes.
constexpr std::array<Table, 4> lane_tables = [] {
  std::array<Table, 4> tables{};
  for (size_t bit = 0; bit < 32; ++bit) {
    uint32_t shifted = 1U << bit;
    for (size_t count = 0; count < lane_bytes; ++count) shifted = add_byte(shifted, 0);
    for (size_t byte = 0; byte < 256; ++byte) {
      if ((byte >> bit % 8 & 1) != 0) tables[bit / 8][byte] ^= shifted;
    }
  }
  return tables;
}();

[[gnu::always_inline]] inline uint32_t skip_lane(uint64_t crc) {
  return lane_tables[0][crc & 0xff] ^ lane_tables[1][crc >> 8 & 0xff] ^
         lane_tables[2][crc >> 16 & 0xff] ^ lane_tables[3][crc >> 24 & 0xff];
}

uint64_t word_at(const std::byte* place) {
  uint64_t word = 0;
  std::memcpy(&word, place, sizeof word);
  return word;
}

URNIC_CRC_TARGET uint32_t add_by_instruction(uint64_t crc, ConstBytes bytes) {
  for (; bytes.size() >= 3 * lane_bytes; bytes = bytes.subspan(3 * lane_bytes)) {
    uint64_t first = 0;
    uint64_t second = 0;
    uint64_t third = 0;
#pragma GCC unroll 8
    for (size_t at = 0; at < lane_bytes; at += 8) {
      first = add_word(first, word_at(&bytes[at]));
      second = add_word(second, word_at(&bytes[at + lane_bytes]));
      third = add_word(third, word_at(&bytes[at + 2 * lane_bytes]));
    }
    crc = skip_lane(skip_lane(skip_lane(crc) ^ first) ^ second) ^ third;
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) crc = add_word(crc, word_at(bytes.data()));
  return add_bytes(static_cast<uint32_t>(crc), bytes);
}
#endif

}  // namespace

uint32_t crc32c_by_table(ConstBytes bytes) { return ~add_bytes(~0U, bytes); }

uint32_t crc32c(ConstBytes bytes, uint32_t crc) {
#ifdef URNIC_CRC_TARGET
  if (has_crc_instruction()) return ~add_by_instruction(~crc, bytes);
#endif
  return ~add_bytes(~crc, bytes);
}

}  // namespace urnic::protocol
