// One way to time a broadcast and an all-reduce, for the zero-copy library and for MPI alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <span>
#include <stdexcept>

namespace urnic::bench {

inline constexpr size_t broadcast_bytes = 64 << 20;
inline constexpr size_t reduced_floats = (16 << 20) / sizeof(float);

double seconds_for(int rounds, auto action) {
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Milliseconds until every rank has rank 0's memory. A first round connects and registers.
double time_broadcast(int rank, std::span<char> memory, auto broadcast, auto barrier) {
  const auto round = [&] {
    broadcast();
    barrier();
  };
  round();
  std::ranges::fill(memory, rank == 0 ? 'x' : ' ');
  barrier();
  constexpr int rounds = 8;
  const double seconds = seconds_for(rounds, round);
  barrier();
  if (!std::ranges::all_of(memory, [](char letter) { return letter == 'x'; })) {
    throw std::runtime_error("the broadcast delivered wrong bytes");
  }
  return seconds * 1e3 / rounds;
}

// Milliseconds for one sum in place. A first round connects and registers.
double time_all_reduce(int ranks, std::span<float> values, auto all_reduce, auto barrier) {
  all_reduce();
  std::ranges::fill(values, 1.0F);
  barrier();
  constexpr int rounds = 20;
  const double seconds = seconds_for(rounds, all_reduce);
  const double expected = std::pow(ranks, rounds);
  if (!std::ranges::all_of(values,
                           [&](float value) { return std::abs(value / expected - 1) < 1e-4; })) {
    throw std::runtime_error("the all-reduce gave wrong sums");
  }
  return seconds * 1e3 / rounds;
}

}  // namespace urnic::bench
