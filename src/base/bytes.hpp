// Spans of bytes, and integers stored in them.
#pragma once

#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace urnic {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

inline constexpr size_t cache_line_bytes = 64;
// Processors fetch lines in pairs, so fields that different cores write lie this far apart.
inline constexpr size_t false_sharing_bytes = 2 * cache_line_bytes;

template <typename Enum>
constexpr std::underlying_type_t<Enum> raw(Enum value) {
  return static_cast<std::underlying_type_t<Enum>>(value);
}

template <typename Value>
ConstBytes bytes_of(const Value& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <typename Value>
Bytes writable_bytes_of(Value& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

// Verbs passes addresses as integers.
inline std::byte* pointer_at(uint64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

constexpr uint64_t divide_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }

static_assert(std::endian::native == std::endian::little);

// Reads a big-endian field of `Width` bytes.
template <size_t Width>
auto load_big(const std::byte* from) {
  uint64_t value = 0;
  std::memcpy(&value, from, Width);
  using Result = std::conditional_t<(Width > 4), uint64_t, uint32_t>;
  return static_cast<Result>(__builtin_bswap64(value) >> (64 - 8 * Width));
}

template <size_t Width>
void store_big(std::byte* to, uint64_t value) {
  value = __builtin_bswap64(value << (64 - 8 * Width));
  std::memcpy(to, &value, Width);
}

// Like memcpy, but an empty source may be null.
inline void copy_bytes(std::byte* to, ConstBytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

}  // namespace urnic
