// How an all-reduce combines values, and the types that it takes.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace urnic::zerocopy {

// Integers wrap around. A NaN gives a NaN in every reduction.
enum class Reduction : std::uint8_t { sum, product, min, max };

// The type of the values, for a program that knows it only when it runs.
struct NumberType {
  enum class Kind : std::uint8_t { signed_integer, unsigned_integer, floating_point };

  Kind kind;
  std::uint8_t bytes;  // 1, 2, 4 or 8 for an integer, and 4 or 8 otherwise.
};

template <typename Item>
concept Number = std::is_arithmetic_v<Item> && !std::is_const_v<Item> &&
                 !std::same_as<Item, bool> && sizeof(Item) <= 8;

template <Number Item>
inline constexpr NumberType number_type{std::floating_point<Item> ? NumberType::Kind::floating_point
                                        : std::is_signed_v<Item>
                                            ? NumberType::Kind::signed_integer
                                            : NumberType::Kind::unsigned_integer,
                                        sizeof(Item)};

}  // namespace urnic::zerocopy
