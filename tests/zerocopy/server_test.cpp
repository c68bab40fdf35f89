// A server and its clients, which are threads here.
#include <unistd.h>

#include <map>
#include <thread>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

using EventKind = PeerEvent::Kind;

class AloneServer : public testing::Test {
 protected:
  explicit AloneServer(const Options& options = {}) : server(Node::listen(endpoint, options)) {
    server.on_peer([this](const PeerEvent& event) { events[event.peer].push_back(event.kind); });
  }

  Node connect() const { return Node::connect(endpoint, {.pool_bytes = 0, .spin_time = 0us}); }
  void await_events(Rank client, size_t count) {
    server.run_until([&] { return events[client].size() == count; });
  }

  const std::string endpoint = "@urnic-server-" + std::to_string(getpid());
  std::map<Rank, std::vector<EventKind>> events;
  Node server;
};

TEST_F(AloneServer, ManyClientsJoinAtOnce) {
  constexpr int clients = 8;
  std::vector<std::jthread> threads(clients);
  for (std::jthread& thread : threads) {
    thread = std::jthread([this] {
      Node client = connect();
      EXPECT_EQ(client.size(), 2);
      client.send(0, 0, pattern(50'000, client.rank())).value();
    });
  }
  Data buffer(50'000);
  for (int count = 0; count < clients; ++count) {
    const Rank from = server.receive({}, buffer).value().peer;
    EXPECT_TRUE(holds_pattern(buffer, from));
    EXPECT_EQ(events[from].at(0), EventKind::joined);
  }
  for (Rank client = 1; client <= clients; ++client) {
    await_events(client, 2);
    EXPECT_EQ(events[client].back(), EventKind::left);
  }
  EXPECT_EQ(server.size(), 1);
  EXPECT_EQ(server.usage().connections, 0U);
}

TEST_F(AloneServer, AReturningClientIsNotTakenForItsEarlierSelf) {
  Data memory(100);
  Node client = connect();
  const Rank earlier = client.rank();
  const Region region = client.region(memory);
  const RemoteSlice remote = region.remote();
  server.put(remote, pattern(100, 1)).value();
  for (const Tag tag : {1, 2}) client.send(0, tag, {}).value();
  client.close();
  await_events(earlier, 2);

  client = connect();
  EXPECT_NE(client.rank(), earlier);
  EXPECT_EQ(server.put(remote, pattern(100, 2)).wait().status, Status::peer_failed);
  EXPECT_EQ(server.send(earlier, 0, {}).wait().status, Status::peer_failed);
  EXPECT_TRUE(holds_pattern(memory, 1));

  EXPECT_TRUE(server.receive({earlier, 1}, {}).wait());
  EXPECT_GT(server.usage().window_bytes, 0U);
  server.disconnect(earlier);
  EXPECT_EQ(server.usage().window_bytes, 0U);
  EXPECT_EQ(server.receive({earlier, 2}, {}).wait().status, Status::peer_failed);
}

TEST_F(AloneServer, EitherSideMayDisconnectTheOther) {
  Node first = connect();
  Node second = connect();
  const auto waiting = first.receive({.from = 0}, {});
  server.disconnect(first.rank());
  EXPECT_EQ(waiting.wait().status, Status::peer_failed);
  second.disconnect(0);
  for (const Node* client : {&first, &second}) {
    await_events(client->rank(), 2);
    EXPECT_EQ(events[client->rank()].back(), EventKind::failed);
  }
}

TEST_F(AloneServer, WhatNeedsAWholeJobIsRefused) {
  Node client = connect();
  for (Node* node : {&server, &client}) {
    EXPECT_EQ(status_thrown_by([&] { node->barrier(); }), Status::invalid);
    EXPECT_EQ(status_thrown_by([&] { node->share(0, {}); }), Status::invalid);
    EXPECT_EQ(status_thrown_by([&] { node->broadcast(Handler<>{1}); }), Status::invalid);
    EXPECT_EQ(status_thrown_by([&] { node->all_gather({}, {}); }), Status::invalid);
    EXPECT_EQ(status_thrown_by([&] { node->send(client.rank() + 1, 0, {}); }), Status::invalid);
  }
}

class AloneSmallServer : public AloneServer {
 protected:
  AloneSmallServer() : AloneServer({.max_clients = 1}) {}
};

TEST_F(AloneSmallServer, RefusesAClientTooManyAndTimesOutOnceClosed) {
  Node client = connect();
  EXPECT_EQ(status_thrown_by([&] { connect(); }), Status::refused);
  client.close();
  await_events(client.rank(), 2);
  EXPECT_TRUE(connect().send(0, 0, {}).wait());
  server.close();
  EXPECT_EQ(status_thrown_by([&] { Node::connect(endpoint, {.join_timeout = 20ms}); }),
            Status::timed_out);
}

}  // namespace
}  // namespace urnic::zerocopy::test
