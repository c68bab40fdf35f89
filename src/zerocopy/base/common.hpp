// What every part of the library uses: bytes, errors and file descriptors.
#pragma once

#include <poll.h>

#include <array>
#include <cassert>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "urnic/zerocopy/options.hpp"
#include "urnic/zerocopy/pending.hpp"

namespace urnic::zerocopy::detail {

using namespace std::chrono_literals;

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;
using Time = Clock::time_point;
using Done = std::function<void(Status)>;

inline constexpr Time never = Time::max();

enum class Direction : uint8_t { get, put };

// A node uses at most this many adapters. Each is joined to the same one of a peer, as a *rail*.
inline constexpr size_t max_rails = 8;
// An lkey or an rkey for each rail.
using Keys = std::array<uint32_t, max_rails>;

// One contiguous part of a transfer, as offsets into its local and its remote memory.
struct Extent {
  uint64_t local;
  uint64_t remote;
  uint64_t size;
};
using Extents = std::vector<Extent>;

size_t total_size(const Extents& extents);

template <auto destroy>
struct Destroyer {
  void operator()(auto* object) const { destroy(object); }
};
template <typename Object, auto destroy>
using Owned = std::unique_ptr<Object, Destroyer<destroy>>;

template <typename Value>
ConstBytes raw_bytes(const Value& value) {
  static_assert(std::has_unique_object_representations_v<Value>, "padding would leak to peers");
  return std::as_bytes(std::span(&value, 1));
}

inline void copy_bytes(std::byte* to, ConstBytes from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

inline std::vector<std::byte> to_vector(ConstBytes bytes) { return {bytes.begin(), bytes.end()}; }

inline void append(std::vector<std::byte>& to, ConstBytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

inline bool lies_within(uint64_t offset, uint64_t size, uint64_t whole) {
  return offset <= whole && size <= whole - offset;
}

// Returns "cannot ACTION: " followed by the text of errno.
std::string cannot(std::string_view action);

uint64_t random_word();

// An id is never 0, never repeats in this process, and is unlikely to equal another process's.
uint64_t unique_id();

// The thread takes no signal that is meant for the program.
std::thread start_library_thread(const char* name, std::function<void()> body);

// Calls ppoll once. Returns whether a descriptor is ready.
bool poll_until(std::span<pollfd> watched, Time until);

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

// An eventfd, which is readable between set() and clear().
class EventFd {
 public:
  EventFd();
  int number() const { return event_.number(); }
  void set() const;
  void clear() const;

 private:
  Descriptor event_;
};

}  // namespace urnic::zerocopy::detail
