// The arithmetic of an all-reduce.
#pragma once

#include "urnic/zerocopy/reduction.hpp"
#include "zerocopy/base/common.hpp"

namespace urnic::zerocopy::detail {

// Sets each item of `left` to its reduction with that of `right`. The two do not overlap.
using Reducer = void (*)(std::byte* left, const std::byte* right, size_t bytes);

// Throws Error if there is no such type or reduction.
Reducer reducer_for(NumberType type, Reduction reduction);

}  // namespace urnic::zerocopy::detail
