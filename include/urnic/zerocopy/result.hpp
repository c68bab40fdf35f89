// The results of operations: a status, a byte count, and the fields that each kind adds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace urnic::zerocopy {

using Rank = int;
inline constexpr Rank any_rank = -1;

using Tag = std::uint64_t;

// How bytes reach a peer. Each mode also works wherever the one before it does.
enum class Mode : std::uint8_t {
  automatic,  // The first of the others that works.
  process,    // A copy within this process.
  host,       // One copy between two processes of this host.
  network,    // The adapter, between registered buffers.
};

enum class Status : std::uint8_t {
  ok,
  cancelled,
  timed_out,
  peer_failed,
  too_small,
  refused,
  no_handler,
  stale,
  denied,
  unregistered,
  no_memory,
  unreachable,
  overloaded,
  invalid,
  closed,
};

std::string_view describe(Status status);

// Thrown by a call that cannot start its operation, and by Pending::value.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& reason) : std::runtime_error(reason), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

struct Result {
  Status status = Status::ok;
  std::size_t bytes = 0;  // How many bytes were transferred. It is 0 after a failure.
  Rank peer = any_rank;   // The other end, where there is one.

  explicit operator bool() const { return status == Status::ok; }
};

struct Sent : Result {};

struct Received : Result {
  Tag tag = 0;
  std::size_t size = 0;  // The message's size, even if it was only probed or did not fit.
};

struct Transferred : Result {
  Mode mode = Mode::automatic;
  bool reversed = false;  // The owner of the remote slice moved the bytes.
};

struct Fetched : Result {
  std::uint64_t previous = 0;
};

struct Reached : Result {
  Mode mode = Mode::automatic;
};

// The result of the operation that completed first, and its place among the arguments of when_any.
struct First : Result {
  std::size_t index = 0;
};

}  // namespace urnic::zerocopy
