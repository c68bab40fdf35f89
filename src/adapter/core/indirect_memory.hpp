// Registered memory that a plain load or store cannot use: a dma-buf, or another process's.
//
// Such memory has addresses with the top bit set and its own number below that. The key table and
// the engines pass them on like any others, and only the DMA engine looks inside.
#pragma once

#include "base/bytes.hpp"

namespace urnic::core {

// Whether a load or a store reaches it. The null region's address is not plain either.
constexpr bool is_plain_address(uint64_t address) { return address >> 63 == 0; }

// It may be destroyed only under the adapter's lock.
class IndirectMemory {
 public:
  static constexpr uint64_t offset_limit = uint64_t{1} << 48;

  // Refuses with ENOMEM if all the numbers are taken.
  IndirectMemory();
  IndirectMemory(const IndirectMemory&) = delete;
  virtual ~IndirectMemory();

  uint64_t address_at(uint64_t offset) const { return first_address_ + offset; }
  // The memory that has this address, or null.
  static IndirectMemory* holding(uint64_t address);

  // These return false if the memory is gone. A store's tail lands last.
  virtual bool load(uint64_t offset, Bytes into) = 0;
  virtual bool store(uint64_t offset, ConstBytes from) = 0;
  // Leaves the word's old value in `seen`.
  virtual bool compare_swap(uint64_t offset, uint64_t& seen, uint64_t desired) = 0;

 private:
  uint64_t first_address_;
};

}  // namespace urnic::core
