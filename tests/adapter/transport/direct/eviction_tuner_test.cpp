#include "adapter/transport/direct/engine/eviction_tuner.hpp"

#include <gtest/gtest.h>

namespace urnic::direct {
namespace {

struct Eviction : testing::Test {
  // Runs for 100 ms with laps of these lengths, and returns the share of that time spent evicting.
  double share_evicting(Duration keeping, Duration evicting) {
    Duration spent{};
    for (const Time end = now + 100ms; now < end; tuner.end_lap(now)) {
      // As if the reader had lost its core.
      const Duration stall = ++laps % 101 == 0 ? 50us : 0us;
      const Duration lap = (tuner.evicts() ? evicting : keeping) + stall;
      now += lap;
      if (tuner.evicts()) spent += lap;
    }
    return std::chrono::duration<double>(spent) / 100ms;
  }

  Time now = Time{} + 1s;
  int laps = 0;
  EvictionTuner tuner{true};
};

TEST_F(Eviction, FollowsTheCoresAsTheyMove) {
  EXPECT_GT(share_evicting(160us, 30us), 0.95);
  EXPECT_LT(share_evicting(9us, 30us), 0.25);
  EXPECT_LT(share_evicting(9us, 30us), 0.05);
  EXPECT_GT(share_evicting(50us, 30us), 0.9);
}

TEST_F(Eviction, StaysOffWhereTheProgramSetsThePace) {
  EXPECT_LT(share_evicting(100us, 95us), 0.05);
}

}  // namespace
}  // namespace urnic::direct
