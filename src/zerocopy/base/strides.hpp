// The blocks of a strided slice: packing them, and pairing them with those of another.
#pragma once

#include "urnic/zerocopy/strided.hpp"
#include "zerocopy/base/wire.hpp"

namespace urnic::zerocopy::detail {

void pack(const ConstStridedSlice& blocks, std::byte* into);
// Fills only as many bytes as `from` has.
void unpack(ConstBytes from, const StridedSlice& blocks);

// The two have the same number of bytes. Throws Error if that takes more than `max_extents`.
Extents pair_blocks(const Strides& local, const Strides& remote);

}  // namespace urnic::zerocopy::detail
