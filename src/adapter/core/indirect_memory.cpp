#include "adapter/core/indirect_memory.hpp"

#include <array>
#include <atomic>

#include "base/error.hpp"

namespace urnic::core {
namespace {

constexpr uint64_t indirect_bit = uint64_t{1} << 63;

// The last number is left out, because the null region's address has it.
std::array<std::atomic<IndirectMemory*>, indirect_bit / IndirectMemory::offset_limit - 1> memories;
std::atomic<uint32_t> numbers_tried = 0;

size_t number_in(uint64_t address) {
  return (address - indirect_bit) / IndirectMemory::offset_limit;
}

uint64_t take_number(IndirectMemory* memory) {
  for (size_t tries = 0; tries < memories.size(); ++tries) {
    const size_t number = numbers_tried++ % memories.size();
    IndirectMemory* vacant = nullptr;
    if (memories[number].compare_exchange_strong(vacant, memory)) return number;
  }
  base::refuse(ENOMEM, "this process has {} dma-buf regions, which is the limit", memories.size());
}

}  // namespace

IndirectMemory::IndirectMemory()
    : first_address_(indirect_bit + take_number(this) * offset_limit) {}

IndirectMemory::~IndirectMemory() { memories[number_in(first_address_)] = nullptr; }

IndirectMemory* IndirectMemory::holding(uint64_t address) {
  return number_in(address) < memories.size() ? memories[number_in(address)].load() : nullptr;
}

}  // namespace urnic::core
