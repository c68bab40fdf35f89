// Storage for a ring of entries, each with room behind it for its SGEs or inline bytes.
#pragma once

#include <bit>
#include <cstdlib>
#include <memory>
#include <new>

#include "base/bytes.hpp"

namespace urnic::core {

template <typename Entry>
class DescriptorRing {
 public:
  // The memory is not touched, so a deep queue costs only as much as is used.
  DescriptorRing(uint32_t depth, size_t room_bytes)
      : stride_(round_up(sizeof(Entry) + room_bytes, alignof(Entry))),
        mask_(std::bit_ceil(depth) - 1),
        storage_(static_cast<std::byte*>(std::malloc(stride_ * (mask_ + 1)))) {
    if (!storage_) throw std::bad_alloc();
  }

  // Positions count up for ever.
  Entry& operator[](uint64_t position) const {
    return *reinterpret_cast<Entry*>(storage_.get() + (position & mask_) * stride_);
  }

 private:
  struct Free {
    void operator()(std::byte* storage) const { std::free(storage); }
  };

  size_t stride_;
  uint64_t mask_;
  std::unique_ptr<std::byte, Free> storage_;
};

template <typename Item, typename Entry>
Item* room_behind(Entry& entry) {
  return reinterpret_cast<Item*>(&entry + 1);
}

}  // namespace urnic::core
