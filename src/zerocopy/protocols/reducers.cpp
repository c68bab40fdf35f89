#include "zerocopy/protocols/reducers.hpp"

#include <cmath>

namespace urnic::zerocopy::detail {
namespace {

template <typename Item, Reduction reduction>
Item reduce_pair(Item left, Item right) {
  // Unsigned arithmetic wraps around, and gives the bits of two's complement.
  using Integer = std::conditional_t<sizeof(Item) == 8, uint64_t, uint32_t>;
  using Wide = std::conditional_t<std::is_integral_v<Item>, Integer, Item>;
  if constexpr (reduction == Reduction::sum) return static_cast<Item>(Wide(left) + Wide(right));
  if constexpr (reduction == Reduction::product) return static_cast<Item>(Wide(left) * Wide(right));
  if constexpr (std::is_floating_point_v<Item>) {
    if (std::isnan(right)) return right;
  }
  return (reduction == Reduction::min ? right < left : right > left) ? right : left;
}

// GCC vectorises at -O2 only a loop whose count it knows.
template <typename Item, Reduction reduction>
void reduce_items(Item* __restrict left, const Item* __restrict right, size_t count) {
  constexpr size_t group = 64 / sizeof(Item);
  for (; count >= group; count -= group, left += group, right += group) {
    for (size_t index = 0; index < group; ++index) {
      left[index] = reduce_pair<Item, reduction>(left[index], right[index]);
    }
  }
  for (size_t index = 0; index < count; ++index) {
    left[index] = reduce_pair<Item, reduction>(left[index], right[index]);
  }
}

template <typename Item, Reduction reduction>
void reduce_bytes(std::byte* left, const std::byte* right, size_t bytes) {
  reduce_items<Item, reduction>(reinterpret_cast<Item*>(left), reinterpret_cast<const Item*>(right),
                                bytes / sizeof(Item));
}

template <typename Item, typename... Others>
Reducer find_reducer(NumberType type, Reduction reduction) {
  if (type.kind != number_type<Item>.kind || type.bytes != sizeof(Item)) {
    if constexpr (sizeof...(Others) != 0) return find_reducer<Others...>(type, reduction);
    throw Error(
        Status::invalid,
        "an all-reduce takes integers of 1, 2, 4 or 8 bytes, and floating-point numbers of 4 or 8");
  }
  switch (reduction) {
    case Reduction::sum: return reduce_bytes<Item, Reduction::sum>;
    case Reduction::product: return reduce_bytes<Item, Reduction::product>;
    case Reduction::min: return reduce_bytes<Item, Reduction::min>;
    case Reduction::max: return reduce_bytes<Item, Reduction::max>;
  }
  throw Error(Status::invalid, "there is no such reduction");
}

}  // namespace

Reducer reducer_for(NumberType type, Reduction reduction) {
  return find_reducer<float, double, int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t,
                      uint64_t>(type, reduction);
}

}  // namespace urnic::zerocopy::detail
