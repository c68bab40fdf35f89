#include "adapter/core/dma.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/memcheck.h>

#include <algorithm>

#include "base/mapping.hpp"
#include "base/memory_map.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace urnic::core {
namespace {

bool is_plain_piece(const iovec& piece) { return is_plain_address(address_of(piece.iov_base)); }

// These two are for the null region and for indirect memory.
[[gnu::noinline]] bool load_indirectly(Bytes into, uint64_t address) {
  if (address == Segments::null_address) {
    std::ranges::fill(into, std::byte{});
    return true;
  }
  IndirectMemory* memory = IndirectMemory::holding(address);
  return memory != nullptr && memory->load(address % IndirectMemory::offset_limit, into);
}

[[gnu::noinline]] bool store_indirectly(uint64_t address, ConstBytes from) {
  if (address == Segments::null_address) return true;
  IndirectMemory* memory = IndirectMemory::holding(address);
  return memory != nullptr && memory->store(address % IndirectMemory::offset_limit, from);
}

bool load(Bytes into, uint64_t address) {
  return is_plain_address(address) ? guarded_copy(into.data(), pointer_at(address), into.size())
                                   : load_indirectly(into, address);
}

bool store(uint64_t address, ConstBytes from) {
  return is_plain_address(address)
             ? dma::store_in_order(pointer_at(address), from.data(), from.size())
             : store_indirectly(address, from);
}

uint64_t address_in(const iovec& piece, size_t offset) {
  const uint64_t start = address_of(piece.iov_base);
  return start == Segments::null_address ? start : start + offset;
}

[[gnu::noinline]] bool copy_through_buffer(uint64_t to, uint64_t from, size_t size) {
  std::array<std::byte, 4096> buffer;
  for (size_t done = 0; done != size && to != Segments::null_address;) {
    // The partial piece goes first, so that the last piece holds the whole tail.
    const Bytes part = Bytes(buffer).first((size - done - 1) % buffer.size() + 1);
    if (!load(part, address_in({pointer_at(from), size}, done)) || !store(to + done, part))
      return false;
    done += part.size();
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

bool Segments::is_plain() const { return std::ranges::all_of(pieces(), is_plain_piece); }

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
    if (!load({next, piece.iov_len}, address_of(piece.iov_base))) return false;
    next += piece.iov_len;
  }
  return true;
}

bool scatter(ConstBytes from, const Segments& to) {
  assert(from.size() == to.size());
  const std::byte* next = from.data();
  for (const iovec& piece : to.pieces()) {
    if (!store(address_of(piece.iov_base), {next, piece.iov_len})) return false;
    next += piece.iov_len;
  }
  return true;
}

bool scatter_shuffled(ConstBytes from, const iovec& to) {
  const size_t piece_bytes = divide_up(from.size(), 16);
  for (size_t end = from.size(); end != 0;) {
    const size_t start = end - std::min(end, piece_bytes);
    if (!store(address_in(to, start), from.subspan(start, end - start))) return false;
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
      const uint64_t place = address_in(target, filled);
      const uint64_t origin = address_in(*source, taken);
      if (is_plain_address(place | origin)
              ? !store_in_order(pointer_at(place), pointer_at(origin), size)
              : !copy_through_buffer(place, origin, size)) {
        return false;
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
  const uint64_t address = address_of(word);
  IndirectMemory* memory = is_plain_address(address) ? nullptr : IndirectMemory::holding(address);
  const bool is_there =
      memory != nullptr
          ? memory->compare_swap(address % IndirectMemory::offset_limit, compare, swap)
          : guarded_compare_swap(word, &compare, swap);
  return is_there ? std::optional(compare) : std::nullopt;
}

std::optional<uint64_t> fetch_add(void* word, uint64_t addend) {
  uint64_t guess = 0;
  if (!load(writable_bytes_of(guess), address_of(word))) return std::nullopt;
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

std::string find_fault(uint64_t address, uint64_t length, bool writable) {
  // Faulting a small range in is the quickest proof; a large one might not fit in memory.
  constexpr uint64_t small_bytes = 1U << 20;
  if (length == 0 || (length <= small_bytes && populate(address, length, writable))) return {};
  return fault_in_mappings(address, length, writable);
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
