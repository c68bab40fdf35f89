#include "adapter/transport/roce/engine/backlog.hpp"

#include <gtest/gtest.h>

namespace urnic::roce {
namespace {

// It has room for four packets.
struct DatagramBacklog : testing::Test {
  // How many of 100 waiting packets may go after so much more time.
  int sent_after(Duration time) {
    now += time;
    int sent = 0;
    while (sent < 100 && backlog.admits(250, 1000, drains, scheduler)) ++sent;
    return sent;
  }

  Time now{1s};
  base::Scheduler scheduler{[this] { return now; }};
  uint32_t drains = 7;
  Backlog backlog;
};

TEST_F(DatagramBacklog, RoomComesBackWhenThePeerFindsItsSocketEmpty) {
  EXPECT_EQ(sent_after(0s), 4);
  EXPECT_EQ(sent_after(900us), 0);
  ++drains;
  EXPECT_EQ(sent_after(0s), 4);
}

TEST_F(DatagramBacklog, ASilentPeerGetsSinglePacketsAtDoublingIntervals) {
  for (int round = 0; round < 2; ++round) {
    ASSERT_EQ(sent_after(0s), 4);
    std::vector<int> times;
    for (int time = 1; time < 1000; ++time)
      times.insert(times.end(), static_cast<size_t>(sent_after(1ms)), time);
    EXPECT_EQ(times, (std::vector{1, 2, 4, 8, 16, 32, 64, 128, 256, 512}));
    ++drains;
  }
}

TEST_F(DatagramBacklog, ASenderThatComesLateSendsOneProbe) {
  ASSERT_EQ(sent_after(0s), 4);
  EXPECT_EQ(sent_after(300ms), 1);
}

TEST_F(DatagramBacklog, AStoppedPeerHoldsTheSenderForASecond) {
  ASSERT_EQ(sent_after(0s), 4);
  EXPECT_EQ(sent_after(999ms), 1);
  EXPECT_EQ(sent_after(1ms), 100);
  ++drains;
  EXPECT_EQ(sent_after(0s), 4);
}

}  // namespace
}  // namespace urnic::roce
