#include "zerocopy/base/strides.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

bool is_empty(const Strides& strides) {
  return strides.block == 0 || strides.rows.count == 0 || strides.planes.count == 0;
}

// Walks through the bytes of the blocks in order.
class Cursor {
 public:
  explicit Cursor(const Strides& strides)
      : strides_(strides), plane_(is_empty(strides) ? strides.planes.count : 0) {}

  bool at_end() const { return plane_ == strides_.planes.count; }
  size_t offset() const {
    return strides_.offset + plane_ * strides_.planes.step + row_ * strides_.rows.step + within_;
  }
  size_t left_in_block() const { return strides_.block - within_; }

  void advance(size_t bytes) {
    if ((within_ += bytes) < strides_.block) return;
    within_ = 0;
    if (++row_ < strides_.rows.count) return;
    row_ = 0;
    ++plane_;
  }

 private:
  Strides strides_;
  size_t plane_;
  size_t row_ = 0;
  size_t within_ = 0;
};

// A column of numbers is the usual case, and a copy of a constant size needs no call.
void copy_block(std::byte* to, const std::byte* from, size_t size) {
  if (size == sizeof(double)) return void(std::memcpy(to, from, sizeof(double)));
  if (size == sizeof(float)) return void(std::memcpy(to, from, sizeof(float)));
  std::memcpy(to, from, size);
}

}  // namespace

void check_strides(const Strides& strides, size_t whole) {
  if (is_empty(strides)) return;
  size_t span = strides.block;
  size_t bytes = strides.block;
  bool overflows = false;
  for (const Stride& stride : {strides.rows, strides.planes}) {
    if (stride.count > 1 && stride.step < strides.block) {
      throw Error(Status::invalid, "blocks of " + std::to_string(strides.block) +
                                       " bytes overlap at a step of " +
                                       std::to_string(stride.step) + "; both count bytes");
    }
    size_t added = 0;
    overflows |= __builtin_mul_overflow(stride.count - 1, stride.step, &added) ||
                 __builtin_add_overflow(span, added, &span) ||
                 __builtin_mul_overflow(bytes, stride.count, &bytes);
  }
  check_range(strides.offset, overflows ? SIZE_MAX : span, whole);
  if (bytes > span) throw Error(Status::invalid, "the planes of a strided slice overlap");
}

void pack(const ConstStridedSlice& blocks, std::byte* into) {
  const size_t size = blocks.strides().block;
  for (Cursor at(blocks.strides()); !at.at_end(); at.advance(size), into += size) {
    copy_block(into, &blocks.whole().bytes()[at.offset()], size);
  }
}

void unpack(ConstBytes from, const StridedSlice& blocks) {
  assert(from.size() <= blocks.size());
  for (Cursor at(blocks.strides()); !from.empty();) {
    const size_t size = std::min(from.size(), at.left_in_block());
    copy_block(&blocks.whole().bytes()[at.offset()], from.data(), size);
    at.advance(size);
    from = from.subspan(size);
  }
}

Extents pair_blocks(const Strides& local, const Strides& remote) {
  Extents extents;
  for (Cursor here(local), there(remote); !here.at_end();) {
    const Extent next{here.offset(), there.offset(),
                      std::min(here.left_in_block(), there.left_in_block())};
    here.advance(next.size);
    there.advance(next.size);
    if (!extents.empty() && extents.back().local + extents.back().size == next.local &&
        extents.back().remote + extents.back().size == next.remote) {
      extents.back().size += next.size;
    } else if (extents.size() < max_extents) {
      extents.push_back(next);
    } else {
      throw Error(Status::invalid, "a strided get or put takes at most " +
                                       std::to_string(max_extents) +
                                       " blocks; a strided send takes any number");
    }
  }
  return extents;
}

}  // namespace urnic::zerocopy::detail
