// A queue in shared memory with one writer and one reader.
//
// A message is one cache line, so a short one costs a single transfer between cores; a longer
// payload lies in an arena beside the lines. The reader trusts nothing that it reads.
#pragma once

#include <array>
#include <cassert>

#include "adapter/transport/direct/engine/eviction_tuner.hpp"
#include "base/cache_control.hpp"
#include "base/scheduler.hpp"
#include "base/shared_atomic.hpp"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace urnic::direct {

inline constexpr uint32_t ring_lines = 256;
inline constexpr uint32_t arena_bytes = 256 * 1024;
inline constexpr uint32_t max_payload_bytes = 16 * 1024;
inline constexpr uint32_t long_payload_bytes = 256;

// ThreadSanitizer follows order by address, and a ring within one process is mapped twice. So in a
// build with it, all rings also pass their order through one address.
#ifdef __SANITIZE_THREAD__
inline char ring_order;
inline void release_ring() { __tsan_release(&ring_order); }
inline void acquire_ring() { __tsan_acquire(&ring_order); }
#else
inline void release_ring() {}
inline void acquire_ring() {}
#endif

template <typename Header>
struct RingMemory {
  // Far enough ahead to miss the line that the reader polls, and its pair.
  static constexpr uint32_t lines_ahead = 3;

  struct alignas(cache_line_bytes) Line {
    base::SharedAtomic<uint32_t> sequence;  // The low bits of its position plus one, written last.
    uint32_t payload_bytes;
    Header header;
    // The payload if it fits, or else its offset in the arena.
    std::array<std::byte, cache_line_bytes - 8 - sizeof(Header)> tail;
  };

  // The spare lines are only ever prefetched.
  alignas(false_sharing_bytes) std::array<Line, ring_lines + lines_ahead> lines;
  alignas(false_sharing_bytes) base::SharedAtomic<uint64_t> consumed;  // Written by the reader.
  // The reader has found that cross-memory attach would be quicker than the arena.
  alignas(false_sharing_bytes) base::SharedAtomic<bool> is_slow;
  alignas(false_sharing_bytes) std::array<std::byte, arena_bytes> arena;
};

template <typename Header>
class RingWriter {
 public:
  using Line = typename RingMemory<Header>::Line;

  // The place of the next message.
  struct Room {
    bool exists = false;
    Line* line = nullptr;
    std::byte* payload = nullptr;
    uint32_t payload_bytes = 0;

    explicit operator bool() const { return exists; }
    Bytes bytes() const { return {payload, payload_bytes}; }
  };

  explicit RingWriter(RingMemory<Header>& memory) : memory_(memory) {}

  uint64_t position() const { return written_; }
  uint64_t read_consumed() const {
    const uint64_t consumed = memory_.consumed.load(std::memory_order_acquire);
    acquire_ring();
    return std::min(consumed, written_);
  }
  // Lets the messages before `position` be overwritten.
  void reclaim(uint64_t position) {
    assert(position <= written_);
    full_at_ = std::max(full_at_, position + ring_lines);
    for (; uses_ended_ != uses_begun_ && uses_[uses_ended_ % ring_lines].position < position;
         ++uses_ended_) {
      arena_reclaimed_ = uses_[uses_ended_ % ring_lines].end;
    }
  }

  void prefetch_next() const { base::prefetch_to_write(&memory_.lines[written_ % ring_lines]); }
  // No message has room from now on.
  void close() { full_at_ = written_; }

  // It changes nothing, so a message may be given up before write().
  [[gnu::always_inline]] Room reserve(uint32_t payload_bytes) const {
    if (written_ == full_at_) [[unlikely]]
      return {};
    Line& line = memory_.lines[written_ % ring_lines];
    if (payload_bytes <= line.tail.size()) [[likely]]
      return {true, &line, line.tail.data(), payload_bytes};
    const uint64_t start = arena_start_for(payload_bytes);
    if (start + payload_bytes - arena_reclaimed_ > arena_bytes) return {};
    return {true, &line, &memory_.arena[start % arena_bytes], payload_bytes};
  }

  [[gnu::always_inline]] void write(const Room& room, const Header& header) {
    assert(written_ < full_at_ && room.payload_bytes <= max_payload_bytes);
    if (room.payload_bytes > room.line->tail.size()) [[unlikely]] {
      const uint64_t start = arena_start_for(room.payload_bytes);
      copy_bytes(room.line->tail.data(), bytes_of(static_cast<uint32_t>(start % arena_bytes)));
      arena_written_ = start + round_up(room.payload_bytes, cache_line_bytes);
      uses_[uses_begun_++ % ring_lines] = {written_, arena_written_};
    }
    room.line->payload_bytes = room.payload_bytes;
    room.line->header = header;
  }
  // Shows the line that has been written to the reader.
  [[gnu::always_inline]] void publish(Line& line) {
    release_ring();
    line.sequence.store(static_cast<uint32_t>(++written_), std::memory_order_release);
    base::prefetch_to_write(&line + RingMemory<Header>::lines_ahead);
  }

 private:
  // A message with its payload in the arena.
  struct ArenaUse {
    uint64_t position;
    uint64_t end;
  };

  uint64_t arena_start_for(uint32_t payload_bytes) const {
    const bool wraps = arena_written_ % arena_bytes + payload_bytes > arena_bytes;
    return wraps ? round_up(arena_written_, arena_bytes) : arena_written_;
  }

  RingMemory<Header>& memory_;
  uint64_t written_ = 0;
  uint64_t full_at_ = ring_lines;
  uint64_t arena_written_ = 0;
  uint64_t arena_reclaimed_ = 0;
  uint32_t uses_begun_ = 0;
  uint32_t uses_ended_ = 0;
  std::array<ArenaUse, ring_lines> uses_;
};

template <typename Header>
class RingReader {
 public:
  using Line = typename RingMemory<Header>::Line;

  struct Message {
    Header header;
    ConstBytes payload;
  };

  RingReader(RingMemory<Header>& memory, const base::Scheduler& clock)
      : memory_(memory), line_(memory.lines.data()), clock_(clock) {}

  const uint64_t& position() const { return read_; }
  bool has_message() const {
    const bool has_one =
        line_->sequence.load(std::memory_order_acquire) == static_cast<uint32_t>(read_ + 1);
    if (has_one) acquire_ring();
    return has_one;
  }

  // The writer could still change this, so each field is to be read once.
  const Header& header() const { return line_->header; }
  // Empty if it was said to lie outside the arena.
  [[gnu::always_inline]] ConstBytes payload() const {
    const uint32_t size = line_->payload_bytes;
    if (size <= line_->tail.size()) [[likely]]
      return {line_->tail.data(), size};
    uint32_t offset = 0;
    std::memcpy(&offset, line_->tail.data(), sizeof offset);
    if (uint64_t{offset} + size > arena_bytes) return {};
    return ConstBytes(memory_.arena).subspan(offset, size);
  }
  Message peek() const { return {header(), payload()}; }

  [[gnu::always_inline]] void pop(ConstBytes payload) {
    if (payload.size() >= long_payload_bytes) [[unlikely]]
      leave_payload(payload);
    line_ = &memory_.lines[++read_ % ring_lines];
  }
  // Of the message that was popped last, until it is acknowledged.
  Header latest_header() const { return memory_.lines[(read_ - 1) % ring_lines].header; }
  // Tells the writer about all that has been popped.
  void acknowledge() {
    if (read_ >= lines_left_ + lines_in_group) [[unlikely]]
      leave_lines();
    release_ring();
    memory_.consumed.store(read_, std::memory_order_release);
  }

 private:
  static constexpr Duration slow_lap = 24us;
  static constexpr uint32_t lines_in_group = 16;
  // One turn of the lines is too short to time.
  static constexpr uint32_t lines_in_lap = 4 * ring_lines;

  [[gnu::noinline]] void leave_lines() {
    const uint64_t end = read_ - read_ % lines_in_group;
    uint64_t position = std::exchange(lines_left_, end);
    if (position / lines_in_lap != end / lines_in_lap) line_tuner_.end_lap(clock_.now());
    for (; line_tuner_.evicts() && position != end; position += lines_in_group) {
      base::evict(
          std::as_bytes(std::span(memory_.lines).subspan(position % ring_lines, lines_in_group)));
    }
  }
  [[gnu::noinline]] void leave_payload(ConstBytes bytes) {
    if (bytes.data() < std::exchange(latest_payload_, bytes.data())) {
      arena_tuner_.end_lap(clock_.now());
      const bool is_slow = arena_tuner_.pace() > slow_lap;
      if (is_slow != memory_.is_slow.load(std::memory_order_relaxed))
        memory_.is_slow.store(is_slow, std::memory_order_relaxed);
    }
    if (arena_tuner_.evicts()) base::evict(bytes);
  }

  RingMemory<Header>& memory_;
  const Line* line_;
  uint64_t read_ = 0;
  uint64_t lines_left_ = 0;
  const base::Scheduler& clock_;
  const std::byte* latest_payload_ = nullptr;
  EvictionTuner arena_tuner_{base::can_evict()};
  EvictionTuner line_tuner_{base::can_evict()};
};

}  // namespace urnic::direct
