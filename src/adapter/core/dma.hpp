// The DMA engine: the only code that touches a program's registered memory.
#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <cassert>
#include <optional>
#include <string>

#include "adapter/core/guarded_memory.hpp"
#include "adapter/core/indirect_memory.hpp"
#include "adapter/core/limits.hpp"
#include "base/bytes.hpp"
#include "base/request.hpp"

namespace urnic::core {

// Real programs poll on the end of a message, so this much of it lands after all the rest.
inline constexpr size_t tail_bytes = 8;

// Translated addresses: the pieces of memory that one transfer reads or writes.
class Segments {
 public:
  // The address of the null region, which reads as zeroes and discards writes.
  static constexpr uint64_t null_address = UINT64_MAX;

  Segments() = default;
  explicit Segments(const iovec& piece) { add(address_of(piece.iov_base), piece.iov_len); }

  void add(uint64_t address, size_t size) {
    assert(size == 0 || count_ < pieces_.size());
    if (size != 0) pieces_[count_++] = {pointer_at(address), size};
  }
  std::span<const iovec> pieces() const { return {pieces_.data(), count_}; }
  // Whether loads and stores reach all of it.
  bool is_plain() const;
  size_t size() const {
    size_t total = 0;
    for (const iovec& piece : pieces()) total += piece.iov_len;
    return total;
  }

  // These two are for plain memory.
  Segments slice(size_t offset, size_t size) const;
  // Splits the tail off as a piece of its own, for a copy that keeps order only between pieces.
  Segments with_tail_apart() const;

 private:
  std::array<iovec, limits::sges + 1> pieces_;
  size_t count_ = 0;
};

namespace dma {

// Copies so that the tail becomes visible last. Returns false if the memory is gone.
[[gnu::always_inline]] inline bool store_in_order(std::byte* to, const std::byte* from,
                                                  size_t size) {
  // Nothing may become visible before an earlier message.
  std::atomic_thread_fence(std::memory_order_release);
  if (size <= tail_bytes) return guarded_copy(to, from, size);
  const size_t body = size - tail_bytes;
  if (!guarded_copy(to, from, body)) return false;
  std::atomic_thread_fence(std::memory_order_release);
  return guarded_copy(to + body, from + body, tail_bytes);
}

// These return false, or nothing, if the memory is gone. Both sides have the same length.
bool gather(const Segments& from, Bytes to);
bool scatter(ConstBytes from, const Segments& to);
// Writes the last piece first, pauses, and then writes the rest backwards.
bool scatter_shuffled(ConstBytes from, const iovec& to);
bool copy(const Segments& from, const Segments& to);
std::optional<uint64_t> compare_swap(void* word, uint64_t compare, uint64_t swap);
std::optional<uint64_t> fetch_add(void* word, uint64_t addend);
// Does either of those, or an ATOMIC WRITE, which has no old value and returns 0.
std::optional<uint64_t> apply_atomic(void* word, Operation operation, uint64_t operand,
                                     uint64_t compare);

// Writes the range back to the file that it maps, if any.
bool persist(const Segments& range);

// Says why a range is not mapped with the rights that a region needs, or gives an empty text.
std::string find_fault(uint64_t address, uint64_t length, bool writable);

// Tells valgrind that a range holds values. It cannot see what another process writes there.
void mark_defined(uint64_t address, uint64_t length);

// Faults a range in. Returns false if part of it is not mapped.
bool prefetch(const Segments& range, bool writable);

}  // namespace dma
}  // namespace urnic::core
