// Runs a test's body on every rank of a job, and what such bodies have in common.
#pragma once

#include <gtest/gtest.h>

#include <urnic/zerocopy.hpp>

namespace urnic::zerocopy {

inline void PrintTo(Status status, std::ostream* out) { *out << describe(status); }

namespace test {

using namespace std::chrono_literals;

using Data = std::vector<std::byte>;
using Body = std::function<void(Node&)>;

// Returns the number of processes under `urnic run -n`, and otherwise 1.
int processes();
bool is_soak();

// Each process takes an equal share of the ranks, as threads. Afterwards no rank may have a
// registration or library memory left.
void on_ranks(int ranks, const Options& options, const Body& body);
inline void on_ranks(int ranks, const Body& body) { on_ranks(ranks, {}, body); }
// Like on_ranks, but with no final quiescence, for tests in which ranks leave or die.
void on_leaving_ranks(int ranks, const Options& options, const Body& body);

// Returns the modes that work between any two ranks of this job.
std::vector<Mode> possible_modes();

// Returns pseudo-random bytes that depend on the seed.
std::span<const std::byte> pattern(size_t size, size_t seed);
Data pattern_copy(size_t size, size_t seed);
bool holds_pattern(ConstSlice bytes, size_t seed);

// Gives every rank the value that `root` has.
template <typename Value>
Value from_rank(Node& node, Rank root, Value value) {
  node.share(root, bytes_of(value)).value();
  return value;
}

// Runs callbacks for this long.
void pause(Node& node, Clock::duration time);

Status status_thrown_by(const std::function<void()>& action);

}  // namespace test
}  // namespace urnic::zerocopy
