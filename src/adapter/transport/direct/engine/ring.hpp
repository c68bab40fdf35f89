// A queue in shared memory with one writer and one reader.
//
// A message is one cache line, so a short one costs a single transfer between cores; a longer
// payload lies in an arena beside the lines. The reader trusts nothing that it reads.
#pragma once

#include <array>
#include <cassert>
#include <optional>

#include "base/shared_atomic.hpp"

namespace urnic::direct {

inline constexpr uint32_t ring_lines = 256;
inline constexpr uint32_t arena_bytes = 256 * 1024;
inline constexpr uint32_t max_payload_bytes = 16 * 1024;

// Processors fetch lines in pairs, so fields that different sides write lie this far apart.
inline constexpr size_t false_sharing_bytes = 2 * cache_line_bytes;

// Prefetches a line for writing, so that the next locked instruction need not wait for it to come
// from another core.
inline void prefetch_to_write(const void* line) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

template <typename Header>
struct RingMemory {
  struct alignas(cache_line_bytes) Line {
    base::SharedAtomic<uint32_t> sequence;  // The low bits of its position plus one, written last.
    uint32_t payload_bytes;
    Header header;
    // The payload if it fits, or else its offset in the arena.
    std::array<std::byte, cache_line_bytes - 8 - sizeof(Header)> tail;
  };

  alignas(false_sharing_bytes) base::SharedAtomic<uint64_t> consumed;  // Written by the reader.
  alignas(false_sharing_bytes) std::array<Line, ring_lines> lines;
  std::array<std::byte, arena_bytes> arena;
};

template <typename Header>
class RingWriter {
 public:
  explicit RingWriter(RingMemory<Header>& memory) : memory_(memory) {}

  uint64_t position() const { return written_; }
  uint64_t read_consumed() const {
    return std::min(memory_.consumed.load(std::memory_order_acquire), written_);
  }
  // Lets the messages before `position` be overwritten.
  void reclaim(uint64_t position) {
    assert(position <= written_);
    if (position <= reclaimed_) return;
    reclaimed_ = position;
    arena_reclaimed_ = arena_ends_[(position - 1) % ring_lines];
  }

  // The place of the next message's payload, or nothing if there is no room.
  [[gnu::always_inline]] std::optional<Bytes> reserve(uint32_t payload_bytes) {
    if (written_ - reclaimed_ == ring_lines) return std::nullopt;
    auto& tail = line().tail;
    reserved_end_ = arena_written_;
    if (payload_bytes <= tail.size()) return Bytes(tail).first(payload_bytes);

    const bool wraps = arena_written_ % arena_bytes + payload_bytes > arena_bytes;
    const uint64_t start = wraps ? round_up(arena_written_, arena_bytes) : arena_written_;
    reserved_end_ = start + round_up(payload_bytes, cache_line_bytes);
    if (reserved_end_ - arena_reclaimed_ > arena_bytes) return std::nullopt;
    reserved_offset_ = static_cast<uint32_t>(start % arena_bytes);
    return Bytes(memory_.arena).subspan(reserved_offset_, payload_bytes);
  }

  // `payload_bytes` is what was reserved, or 0.
  [[gnu::always_inline]] void publish(const Header& header, uint32_t payload_bytes) {
    assert(written_ - reclaimed_ < ring_lines && payload_bytes <= max_payload_bytes);
    auto& next = line();
    if (payload_bytes > next.tail.size()) copy_bytes(next.tail.data(), bytes_of(reserved_offset_));
    next.payload_bytes = payload_bytes;
    next.header = header;
    arena_ends_[written_ % ring_lines] = arena_written_ = reserved_end_;
    next.sequence.store(static_cast<uint32_t>(++written_), std::memory_order_release);
    prefetch_to_write(&memory_.lines[(written_ + lines_ahead) % ring_lines]);
  }

 private:
  // Far enough ahead to miss the line that the reader polls, and its pair.
  static constexpr uint32_t lines_ahead = 3;

  auto& line() const { return memory_.lines[written_ % ring_lines]; }

  RingMemory<Header>& memory_;
  uint64_t written_ = 0;
  uint64_t reclaimed_ = 0;
  uint64_t arena_written_ = 0;
  uint64_t arena_reclaimed_ = 0;
  uint64_t reserved_end_ = 0;
  uint32_t reserved_offset_ = 0;
  std::array<uint64_t, ring_lines> arena_ends_{};
};

template <typename Header>
class RingReader {
 public:
  struct Message {
    Header header;
    ConstBytes payload;  // Empty if it was said to lie outside the arena.
  };

  explicit RingReader(RingMemory<Header>& memory) : memory_(memory) {}

  uint64_t position() const { return read_; }
  bool has_message() const {
    return line().sequence.load(std::memory_order_acquire) == static_cast<uint32_t>(read_ + 1);
  }

  Message peek() const {
    const auto& next = line();
    const uint32_t size = next.payload_bytes;
    if (size <= next.tail.size()) return {next.header, ConstBytes(next.tail).first(size)};
    uint32_t offset = 0;
    std::memcpy(&offset, next.tail.data(), sizeof offset);
    if (uint64_t{offset} + size > arena_bytes) return {next.header, {}};
    return {next.header, ConstBytes(memory_.arena).subspan(offset, size)};
  }

  void pop() { ++read_; }
  // Tells the writer about all that has been popped.
  void acknowledge() { memory_.consumed.store(read_, std::memory_order_release); }

 private:
  const auto& line() const { return memory_.lines[read_ % ring_lines]; }

  RingMemory<Header>& memory_;
  uint64_t read_ = 0;
};

}  // namespace urnic::direct
