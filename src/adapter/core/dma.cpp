#include "adapter/core/dma.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/memory_map.hpp"
#include "base/time.hpp"

namespace urnic::core {
namespace {

bool is_null(const iovec& piece) { return address_of(piece.iov_base) == Segments::null_address; }

std::byte* start_of(const iovec& piece) { return static_cast<std::byte*>(piece.iov_base); }

bool store_zeroes(std::byte* to, size_t size) {
  static constexpr std::array<std::byte, 1024> zeroes{};
  for (size_t left = size; left != 0;) {
    // The partial piece goes first, so that the last piece holds the whole tail.
    const size_t part = (left - 1) % zeroes.size() + 1;
    if (!dma::store_in_order(to + size - left, zeroes.data(), part)) return false;
    left -= part;
  }
  return true;
}

// Calls msync or madvise on the pages that hold a range.
bool on_pages(long call, uint64_t address, uint64_t length, int argument) {
  const uint64_t lead = address % base::page_bytes();
  return syscall(call, address - lead, length + lead, argument) == 0;
}

bool populate(uint64_t address, uint64_t length, bool writable) {
  constexpr int populate_read = 22;
  constexpr int populate_write = 23;
  return on_pages(SYS_madvise, address, length, writable ? populate_write : populate_read);
}

// Describes what /proc/self/maps shows to be wrong with a range, or returns an empty text.
std::string fault_in_mappings(uint64_t address, uint64_t length, bool writable) {
  const uint64_t end = address + length;
  const std::optional<std::vector<base::Area>> areas = base::areas_in({address, end});
  if (!areas) return on_pages(SYS_msync, address, length, MS_ASYNC) ? "" : "not all is mapped";

  for (const base::Area& area : *areas) {
    if (area.range.begin > address) break;
    if ((area.protection & PROT_READ) == 0) return base::format("{:#x} is not readable", address);
    if (writable && (area.protection & PROT_WRITE) == 0)
      return base::format("{:#x} is read-only, but write access was asked for", address);
    address = area.range.end;
  }
  return address < end ? base::format("{:#x} is not mapped", address) : "";
}

}  // namespace

bool Segments::touches_null_region() const { return std::ranges::any_of(pieces(), is_null); }

Segments Segments::slice(size_t offset, size_t size) const {
  Segments part;
  for (const iovec& piece : pieces()) {
    const size_t skipped = std::min(offset, piece.iov_len);
    const size_t taken = std::min(size, piece.iov_len - skipped);
    part.add(address_of(piece.iov_base) + skipped, taken);
    offset -= skipped;
    size -= taken;
  }
  return part;
}

Segments Segments::with_tail_apart() const {
  Segments result;
  for (const iovec& piece : pieces()) result.add(address_of(piece.iov_base), piece.iov_len);
  if (count_ == 0) return result;
  iovec& last = result.pieces_[count_ - 1];
  // A piece within one cache line becomes visible at once, and needs no split.
  const size_t reach = address_of(last.iov_base) % cache_line_bytes + last.iov_len;
  if (last.iov_len <= tail_bytes || reach <= cache_line_bytes) return result;
  last.iov_len -= tail_bytes;
  result.add(address_of(last.iov_base) + last.iov_len, tail_bytes);
  return result;
}

namespace dma {

bool gather(const Segments& from, Bytes to) {
  assert(from.size() == to.size());
  std::byte* next = to.data();
  for (const iovec& piece : from.pieces()) {
    if (is_null(piece)) {
      std::memset(next, 0, piece.iov_len);
    } else if (!guarded_copy(next, piece.iov_base, piece.iov_len)) {
      return false;
    }
    next += piece.iov_len;
  }
  return true;
}

bool scatter(ConstBytes from, const Segments& to) {
  assert(from.size() == to.size());
  const std::byte* next = from.data();
  for (const iovec& piece : to.pieces()) {
    if (!is_null(piece) && !store_in_order(start_of(piece), next, piece.iov_len)) return false;
    next += piece.iov_len;
  }
  return true;
}

bool scatter_shuffled(ConstBytes from, const iovec& to) {
  const size_t piece_bytes = divide_up(from.size(), 16);
  for (size_t end = from.size(); end != 0 && !is_null(to);) {
    const size_t start = end - std::min(end, piece_bytes);
    if (!guarded_copy(start_of(to) + start, &from[start], end - start)) return false;
    // The pause lets a program that polls the last byte see it early, even on this core.
    const timespec pause = to_timespec(100us);
    if (end == from.size() && start != 0) syscall(SYS_nanosleep, &pause, nullptr);
    end = start;
  }
  return true;
}

bool copy(const Segments& from, const Segments& to) {
  assert(from.size() == to.size());
  const iovec* source = from.pieces().data();
  size_t taken = 0;
  for (const iovec& target : to.pieces()) {
    for (size_t filled = 0; filled < target.iov_len;) {
      const size_t size = std::min(source->iov_len - taken, target.iov_len - filled);
      if (!is_null(target)) {
        std::byte* place = start_of(target) + filled;
        const bool stored = is_null(*source)
                                ? store_zeroes(place, size)
                                : store_in_order(place, start_of(*source) + taken, size);
        if (!stored) return false;
      }
      filled += size;
      taken += size;
      if (taken == source->iov_len) {
        ++source;
        taken = 0;
      }
    }
  }
  return true;
}

std::optional<uint64_t> compare_swap(void* word, uint64_t compare, uint64_t swap) {
  if (!guarded_compare_swap(word, &compare, swap)) return std::nullopt;
  return compare;
}

std::optional<uint64_t> fetch_add(void* word, uint64_t addend) {
  uint64_t guess = 0;
  if (!guarded_copy(&guess, word, sizeof guess)) return std::nullopt;
  for (;;) {
    const std::optional<uint64_t> seen = compare_swap(word, guess, guess + addend);
    if (!seen || *seen == guess) return seen;
    guess = *seen;
  }
}

std::optional<uint64_t> apply_atomic(void* word, Operation operation, uint64_t operand,
                                     uint64_t compare) {
  if (operation == Operation::fetch_add) return fetch_add(word, operand);
  if (operation == Operation::compare_swap) return compare_swap(word, compare, operand);
  if (!scatter(bytes_of(operand), Segments({word, sizeof operand}))) return std::nullopt;
  return 0;
}

bool persist(const Segments& range) {
  return std::ranges::all_of(range.pieces(), [](const iovec& piece) {
    return on_pages(SYS_msync, address_of(piece.iov_base), piece.iov_len, MS_SYNC);
  });
}

void require_mapped(uint64_t address, uint64_t length, bool writable) {
  // Faulting a small range in is the quickest proof; a large one might not fit in memory.
  constexpr uint64_t small_bytes = 1U << 20;
  if (length == 0 || (length <= small_bytes && populate(address, length, writable))) return;
  const std::string fault = fault_in_mappings(address, length, writable);
  if (!fault.empty()) {
    base::refuse(EFAULT, "cannot register {} bytes at {:#x}: {}", length, address, fault);
  }
}

void mark_defined(uint64_t address, uint64_t length) {
  VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(pointer_at(address), length);
}

bool prefetch(const Segments& range, bool writable) {
  return std::ranges::all_of(range.pieces(), [&](const iovec& piece) {
    const uint64_t address = address_of(piece.iov_base);
    return populate(address, piece.iov_len, writable) ||
           fault_in_mappings(address, piece.iov_len, writable).empty();
  });
}

}  // namespace dma
}  // namespace urnic::core
