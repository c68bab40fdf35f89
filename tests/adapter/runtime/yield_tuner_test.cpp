#include "adapter/runtime/engine/yield_tuner.hpp"

#include <gtest/gtest.h>

namespace urnic::runtime {
namespace {

uint32_t polls_after(std::initializer_list<Duration> yields) {
  YieldTuner tuner;
  for (const Duration taken : yields) tuner.on_yield(taken);
  uint32_t polls = 1;
  while (!tuner.is_due(polls)) ++polls;
  return polls;
}

TEST(Yields, ComeAtOnceWhileOtherThreadsWaitToo) { EXPECT_EQ(polls_after({10us}), 1); }

TEST(Yields, BecomeRareWhileTheCoreIsOurs) {
  EXPECT_EQ(polls_after({10us, 300ns, 300ns, 300ns}), 8);
  EXPECT_EQ(polls_after({300ns}), 256);
}

TEST(Yields, AreRareBesideAThreadThatComputes) { EXPECT_EQ(polls_after({10us, 3ms}), 256); }

}  // namespace
}  // namespace urnic::runtime
