// Slices that are not contiguous, such as a column of a matrix or a face of a grid.
#pragma once

#include "urnic/zerocopy/memory.hpp"

namespace urnic::zerocopy {

// Something is repeated `count` times, and each starts `step` bytes after the one before.
struct Stride {
  std::size_t count = 1;
  std::size_t step = 0;
};

// Blocks of `block` bytes, of which the first is at `offset`. They are taken row by row.
struct Strides {
  std::size_t offset = 0;
  std::size_t block = 0;
  Stride rows{};
  Stride planes{};
};

namespace detail {

void check_strides(const Strides& strides, std::size_t whole);

}  // namespace detail

template <typename Whole>
class Strided {
 public:
  // Throws Error unless all blocks lie within `whole`.
  Strided(Whole whole, const Strides& strides) : whole_(whole), strides_(strides) {
    detail::check_strides(strides_, whole_.size());
  }
  template <std::convertible_to<Whole> Other>
  Strided(const Strided<Other>& other) : whole_(other.whole()), strides_(other.strides()) {}

  const Whole& whole() const { return whole_; }
  const Strides& strides() const { return strides_; }
  // Returns the bytes of all blocks together.
  std::size_t size() const { return strides_.block * strides_.rows.count * strides_.planes.count; }

 private:
  Whole whole_;
  Strides strides_;
};

using StridedSlice = Strided<Slice>;
using ConstStridedSlice = Strided<ConstSlice>;
using RemoteStridedSlice = Strided<RemoteSlice>;

// Selects blocks of a buffer, a region or a remote slice.
template <typename Memory>
requires std::convertible_to<Memory, ConstSlice> || std::convertible_to<Memory, RemoteSlice>
auto strided(Memory&& memory, const Strides& strides) {
  using Local = std::conditional_t<std::convertible_to<Memory, Slice>, Slice, ConstSlice>;
  using Whole = std::conditional_t<std::convertible_to<Memory, RemoteSlice>, RemoteSlice, Local>;
  return Strided<Whole>(std::forward<Memory>(memory), strides);
}

// Selects all of it as one block, for the contiguous side of a strided get or put.
template <typename Memory>
auto strided(Memory&& memory) {
  const auto whole = strided(std::forward<Memory>(memory), {}).whole();
  return strided(whole, {.block = whole.size()});
}

}  // namespace urnic::zerocopy
