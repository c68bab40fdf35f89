// The connection manager's state machine when messages are lost or repeated, in virtual time.
#include <gtest/gtest.h>

#include <deque>

#include "adapter/cm/ib_manager.hpp"

namespace urnic::cm {
namespace {

using Kind = Message::Kind;

class Cm : public testing::Test, MadSender {
 protected:
  struct Side final : Listener, Observer {
    Side(Cm& test, Slot slot) : manager(test.scheduler, test, slot, 1) { manager.listen(*this); }

    Verdict consider(const Message& /*request*/) override { return Verdict::wanted; }
    void on_request(IbConnection& asked, const Message& /*request*/) override {
      ++requests;
      connection = &asked;
      asked.observe(*this);
    }
    void on_ib_event(IbEvent what, const Message& /*message*/) override { events.push_back(what); }

    IbManager manager;
    IbConnection* connection = nullptr;
    int requests = 0;
    std::vector<IbEvent> events;
  };

  void send(const Address& to, const Message& message) override {
    const bool is_lost = lost[message.kind]-- > 0;
    for (int copy = 0; !is_lost && copy < copies; ++copy)
      in_flight.emplace_back(to, protocol::cm_packet(message));
  }
  void set_exit_message(uint32_t /*local_id*/, const ExitMessage& /*exit_message*/) override {}

  void run(Duration length) {
    for (const Time end = now + length; now < end; scheduler.run_timers()) {
      for (; !in_flight.empty(); in_flight.pop_front()) {
        protocol::Packet packet;
        protocol::parse(in_flight.front().second, packet);
        const bool is_for_server = in_flight.front().first == server_address;
        (is_for_server ? server : client)
            .manager.receive(is_for_server ? Address{} : server_address,
                             protocol::parse_cm(packet).value());
      }
      now = std::min(end, scheduler.next_deadline());
    }
  }

  void connect() {
    client.connection = &client.manager.connect(server_address, {.kind = Kind::req}, client);
    run(2s);
  }

  void establish() {
    connect();
    server.connection->accept({.kind = Kind::rep});
    run(2s);
    client.connection->establish();
    run(9s);
  }

  void expect_connected_and_disconnected() {
    using enum IbEvent;
    EXPECT_EQ(client.events, (std::vector{replied, disconnected, time_wait_over}));
    EXPECT_EQ(server.events, (std::vector{established, disconnected, time_wait_over}));
  }

  Time now{1s};
  base::Scheduler scheduler{[this] { return now; }};
  const Address server_address = Address::loopback(Family::ipv4);
  std::map<Kind, int> lost;
  int copies = 1;
  std::deque<std::pair<Address, std::array<std::byte, protocol::cm_packet_bytes>>> in_flight;
  Side client{*this, Slot{1}};
  Side server{*this, Slot{2}};
};

TEST_F(Cm, EachEventComesOnceThoughEveryMadIsLostAndThenDuplicated) {
  lost = {{Kind::req, 1}, {Kind::rep, 1}, {Kind::rtu, 1}, {Kind::dreq, 1}, {Kind::drep, 1}};
  copies = 2;
  establish();
  client.connection->disconnect();
  run(150ms);
  server.connection->disconnect();
  run(10s);
  EXPECT_EQ(server.requests, 1);
  expect_connected_and_disconnected();
  client.connection->release();
  server.connection->release();
  run(10s);
  EXPECT_EQ(client.manager.size() + server.manager.size(), 0);
}

TEST_F(Cm, MraExtendsTheWaitForARepAndWithoutItTheReqTimesOut) {
  connect();
  run(200s);
  EXPECT_TRUE(client.events.empty());
  lost[Kind::mra] = 1000;
  run(80s);
  EXPECT_EQ(client.events, std::vector{IbEvent::unreachable});
}

TEST_F(Cm, ARepeatedReqGetsTheLostRejAgain) {
  lost[Kind::rej] = 1;
  connect();
  server.connection->release();
  run(20s);
  EXPECT_EQ(server.requests, 1);
  EXPECT_EQ(client.events, std::vector{IbEvent::rejected});
}

TEST_F(Cm, BothSidesMaySendDreqAtOnce) {
  establish();
  client.connection->disconnect();
  server.connection->disconnect();
  run(10s);
  expect_connected_and_disconnected();
}

}  // namespace
}  // namespace urnic::cm
