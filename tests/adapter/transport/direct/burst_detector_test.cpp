#include "adapter/transport/direct/engine/burst_detector.hpp"

#include <gtest/gtest.h>

namespace urnic::direct {
namespace {

struct Bursts : testing::Test {
  // Makes up to 100 copies, and returns how many came before the ring was chosen.
  int copies_until_ring(Duration gap, bool is_signalled, bool has_unpolled_cqes) {
    int copies = 0;
    for (; copies < 100 && !detector.take_burst(); ++copies) {
      now += gap;
      detector.before_copy(has_unpolled_cqes);
      now += 2us;
      detector.after_copy(is_signalled);
    }
    return copies;
  }

  Time now = Time{} + 1s;
  base::Scheduler scheduler{[this] { return now; }};
  BurstDetector detector{scheduler};
};

TEST_F(Bursts, RequestsThatFollowAtOnceMoveToTheRing) {
  EXPECT_EQ(copies_until_ring(100ns, false, false), 17);
  EXPECT_EQ(copies_until_ring(100ns, true, true), 16);
}

TEST_F(Bursts, APingPongNeverDoes) { EXPECT_EQ(copies_until_ring(2us, false, false), 100); }

TEST_F(Bursts, NorDoRequestsThatEachAwaitTheirCqe) {
  EXPECT_EQ(copies_until_ring(100ns, true, false), 100);
}

TEST_F(Bursts, TheRingStaysTheChoiceOnlyWhileItCarriesMany) {
  for (int request = 0; request < 16; ++request) detector.on_ring_request();
  EXPECT_TRUE(detector.take_burst());
  for (int request = 0; request < 15; ++request) detector.on_ring_request();
  EXPECT_FALSE(detector.take_burst());
}

}  // namespace
}  // namespace urnic::direct
