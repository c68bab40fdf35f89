// Calls with zero-copy arguments, as their sender and their receiver see them.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <vector>

#include "urnic/zerocopy/memory.hpp"
#include "urnic/zerocopy/pending.hpp"

namespace urnic::zerocopy {

inline constexpr std::size_t max_argument_bytes = 4096;
inline constexpr std::size_t max_buffers = 16384;

struct NoArguments {};

// Names a handler on every rank, and the type of its small arguments.
template <typename Arguments = NoArguments>
struct Handler {
  static_assert(std::is_trivially_copyable_v<Arguments>, "arguments travel as plain bytes");
  static_assert(sizeof(Arguments) <= max_argument_bytes, "pass large data as a buffer");

  std::uint32_t id;
};

// What a handler gets, once all the data has arrived in the buffers.
template <typename Arguments = NoArguments>
struct Call {
  Rank from;  // The caller, or the root of the broadcast.
  Arguments arguments;
  std::vector<Slice> buffers;
  // Owns the buffers if the library provided them. Keep a copy to use them after the handler.
  std::shared_ptr<void> memory;
};

namespace detail {

// A call whose arguments are still bytes.
using RawCall = Call<std::vector<std::byte>>;

template <typename Arguments>
Arguments decode(std::span<const std::byte> bytes) {
  std::array<std::byte, sizeof(Arguments)> copy{};
  if (!bytes.empty()) std::memcpy(copy.data(), bytes.data(), bytes.size());
  return std::bit_cast<Arguments>(copy);
}

template <typename Arguments>
inline constexpr std::size_t encoded_size = std::is_empty_v<Arguments> ? 0 : sizeof(Arguments);

template <typename Arguments>
std::span<const std::byte> encode(const Arguments& arguments) {
  return std::as_bytes(std::span(&arguments, 1)).first(encoded_size<Arguments>);
}

class RawOffer {
 public:
  RawOffer(std::shared_ptr<Engine> engine, std::uint64_t id)
      : engine_(std::move(engine)), id_(id) {}
  RawOffer(RawOffer&&) = default;
  RawOffer& operator=(RawOffer&& other) noexcept;
  ~RawOffer() { refuse(); }

  Pending<Result> post(const std::vector<Slice>& buffers);
  void refuse() noexcept;

 private:
  std::shared_ptr<Engine> engine_;
  std::uint64_t id_;
};

struct RawHandler {
  std::size_t argument_bytes = 0;
  std::function<void(RawOffer, Rank, std::span<const std::byte>, std::vector<std::size_t>)> offer;
  std::function<void(RawCall&)> run;
};

}  // namespace detail

// A call that waits for its receiver's buffers. Decide at once, or keep it and decide later.
// Dropping it refuses the call.
template <typename Arguments = NoArguments>
class Offer {
 public:
  Rank from;
  Arguments arguments;
  std::vector<std::size_t> sizes;

  // Takes one buffer for each size. Completes just after the handler has run, or on a failure.
  Pending<Result> post(const std::vector<Slice>& buffers) { return raw_.post(buffers); }
  void refuse() { raw_.refuse(); }

 private:
  friend class Node;

  Offer(detail::RawOffer raw, Rank caller, const Arguments& given, std::vector<std::size_t> lengths)
      : from(caller), arguments(given), sizes(std::move(lengths)), raw_(std::move(raw)) {}

  detail::RawOffer raw_;
};

// Cancelling any of these cancels the whole call.
struct Calling {
  std::vector<Pending<Sent>> buffers;  // Each completes when its buffer may be reused.
  Pending<Sent> landed;                // The receiver has all the data, and its handler will run.
};

// Cancelling either of these cancels the whole broadcast.
struct Broadcasting {
  Pending<Sent> source_free;
  Pending<Sent> everyone;  // Every handler has run. After a failure, `peer` is a rank that failed.
};

}  // namespace urnic::zerocopy
