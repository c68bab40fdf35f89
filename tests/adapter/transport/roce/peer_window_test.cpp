#include "adapter/transport/roce/engine/peer_window.hpp"

#include <gtest/gtest.h>

#include <deque>

namespace urnic::roce {
namespace {

// A QP that has one packet of 100 bytes to send.
struct Sender {
  explicit Sender(const std::shared_ptr<PeerWindow>& window) : share(window, [this] { send(); }) {
    send();
  }
  void send() {
    has_sent = share.has_room();
    has_sent ? share.charge(100) : share.wait();
  }

  PeerWindow::Share share;
  bool has_sent = false;
};

struct Window : testing::Test {
  Window() {
    while (senders.size() < 8) senders.emplace_back(window);
  }

  // One character for each QP, after so much time.
  std::string sent_after(Duration time) {
    now += time;
    scheduler.run_timers();
    scheduler.run_tasks();
    std::string marks;
    for (const Sender& sender : senders) marks += sender.has_sent ? 'x' : '.';
    return marks;
  }

  Time now{1s};
  base::Scheduler scheduler{[this] { return now; }};
  std::shared_ptr<PeerWindow> window = std::make_shared<PeerWindow>(scheduler, 300);
  std::deque<Sender> senders;
};

TEST_F(Window, EachAnswerLetsTheNextQpSend) {
  EXPECT_EQ(sent_after(1us), "xxx.....");
  senders[1].share.on_acknowledged(1, 1);
  senders.emplace_back(window);
  EXPECT_EQ(sent_after(1us), "xxxx.....");
}

TEST_F(Window, AQpThatStopsGivesUpItsRoomAndItsPlace) {
  senders[3].share.cancel();
  senders[0].share.cancel();
  EXPECT_EQ(sent_after(1us), "xxx.x...");
}

TEST_F(Window, QpsThatGetNoAnswerDoNotKeepItFromOthers) {
  EXPECT_EQ(sent_after(6ms), "xxxx....");
  senders[3].share.on_acknowledged(1, 1);
  EXPECT_EQ(sent_after(1us), "xxxxxxx.");
  // What has been written off makes no room a second time.
  senders[0].share.cancel();
  EXPECT_EQ(sent_after(1us), "xxxxxxx.");
}

}  // namespace
}  // namespace urnic::roce
