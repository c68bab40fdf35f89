// librdmacm's events, statuses and errors, with both ends in this process.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <ifaddrs.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>

#include <future>

#include "support/cm.hpp"
#include "support/differences.hpp"

namespace urnic::test {
namespace {

int error_in(int status) { return status == 0 ? 0 : errno; }

class Rdmacm : public testing::Test {
 protected:
  // Ids are tracked, so that each test leaves nothing.
  ~Rdmacm() override {
    for (rdma_cm_id* id : ids) rdma_destroy_ep(id);
  }
  rdma_cm_id* kept(rdma_cm_id* id) { return ids.emplace_back(id); }

  CmEvent request_connection(const char* host, rdma_cm_id* listener,
                             rdma_conn_param* parameters = nullptr) {
    active = kept(with_qp(client.resolve(host, port_of(listener), listener->ps)));
    check(rdma_connect(active, parameters), "rdma_connect");
    const CmEvent request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    passive = kept(with_qp(request.id));
    return request;
  }

  CmEvent accept(rdma_conn_param* parameters = nullptr) {
    check(rdma_accept(passive, parameters), "rdma_accept");
    const CmEvent reply = client.expect(RDMA_CM_EVENT_ESTABLISHED);
    server.expect(RDMA_CM_EVENT_ESTABLISHED);
    return reply;
  }

  int try_bind(const char* host, uint16_t port, int reuse = 0) {
    rdma_cm_id* id = kept(server.create_id());
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse, sizeof reuse);
    sockaddr_storage address = socket_address(host, port);
    return error_in(rdma_bind_addr(id, generic(address)));
  }

  CmChannel server;
  CmChannel client;
  std::vector<rdma_cm_id*> ids;
  rdma_cm_id* active = nullptr;
  rdma_cm_id* passive = nullptr;
};

TEST_F(Rdmacm, EveryLocalAddressReachesAWildcardListener) {
  rdma_cm_id* listener = kept(server.listen("::"));
  std::vector<std::string> hosts{"127.0.0.1", "::1", "localhost", "0.0.0.0"};
  ifaddrs* list = nullptr;
  getifaddrs(&list);
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    hosts.emplace_back(inet_ntoa(reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr));
  }
  freeifaddrs(list);
  for (const std::string& host : hosts) {
    SCOPED_TRACE(host);
    EXPECT_EQ(request_connection(host.c_str(), listener).listen_id, listener);
    accept();
    EXPECT_EQ(rdma_get_dst_port(passive), rdma_get_src_port(active));
  }
}

TEST_F(Rdmacm, PrivateDataAndDepthsArriveAsLinuxGivesThem) {
  std::array<uint8_t, 200> data{};
  fill_pattern(data, 1);
  rdma_cm_id* listener = kept(server.listen("127.0.0.1"));
  rdma_conn_param asked{data.data(), 57, 2, 0, 0, 5, 6};
  EXPECT_EQ(error_in(rdma_connect(kept(client.resolve("127.0.0.1", port_of(listener))), &asked)),
            EINVAL);
  asked.private_data_len = 10;
  const CmEvent request = request_connection("127.0.0.1", listener, &asked);
  const rdma_conn_param& seen = request.param.conn;
  EXPECT_EQ(std::tuple(seen.private_data_len, seen.responder_resources, seen.initiator_depth,
                       seen.retry_count, seen.rnr_retry_count, seen.qp_num),
            std::tuple(56, 0, 2, 5, 6, active->qp->qp_num));
  EXPECT_TRUE(has_pattern(std::span(request.data).first(10), 1) && request.data[10] == 0);
  rdma_conn_param reply{data.data(), 197};
  EXPECT_EQ(error_in(rdma_accept(passive, &reply)), EINVAL);
  reply.private_data_len = 196;
  EXPECT_TRUE(has_pattern(std::span<const uint8_t>(accept(&reply).data.data(), 196), 1));
}

TEST_F(Rdmacm, DataComesBeforeDisconnectedAndTimeWaitAfter) {
  request_connection("127.0.0.1", kept(server.listen("127.0.0.1")));
  ASSERT_EQ(rdma_post_recvv(passive, nullptr, nullptr, 0), 0);
  accept();
  ASSERT_EQ(rdma_post_sendv(active, nullptr, nullptr, 0, 0), 0);
  ASSERT_EQ(rdma_disconnect(active), 0);
  server.expect(RDMA_CM_EVENT_DISCONNECTED);
  ASSERT_EQ(rdma_disconnect(passive), 0);
  ibv_wc received{};
  ASSERT_EQ(ibv_poll_cq(passive->recv_cq, 1, &received), 1);
  EXPECT_EQ(received.status, IBV_WC_SUCCESS);
  client.expect(RDMA_CM_EVENT_DISCONNECTED);
  client.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
  server.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_F(Rdmacm, AListenerThatGoesRejectsWhatItHasNotSeen) {
  rdma_cm_id* listener = server.listen("127.0.0.1");
  const uint16_t port = port_of(listener);
  ASSERT_EQ(rdma_connect(kept(with_qp(client.resolve("127.0.0.1", port))), nullptr), 0);
  ASSERT_TRUE(is_readable(server.channel->fd, 20s));
  rdma_destroy_id(listener);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_REJECTED).status, 28);
  EXPECT_FALSE(is_readable(server.channel->fd, 0ms));
  ASSERT_EQ(rdma_connect(kept(with_qp(client.resolve("127.0.0.1", port))), nullptr), 0);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_REJECTED).status, 8);
}

TEST_F(Rdmacm, PortsFollowLinuxsRules) {
  EXPECT_EQ(try_bind("127.0.0.1", 5000), 0);
  EXPECT_EQ(try_bind("127.0.0.2", 5000), 0);
  EXPECT_NE(ids.back()->verbs, nullptr);
  EXPECT_EQ(try_bind("127.0.0.1", 5000), EADDRINUSE);
  EXPECT_EQ(try_bind("0.0.0.0", 5000), EADDRNOTAVAIL);
  EXPECT_EQ(try_bind("203.0.113.9", 5000), EADDRNOTAVAIL);
  EXPECT_EQ(try_bind("0.0.0.0", 5001, 1), 0);
  EXPECT_EQ(try_bind("0.0.0.0", 5001, 1), 0);
  EXPECT_EQ(error_in(rdma_listen(ids.back(), 1)), EADDRNOTAVAIL);
}

TEST_F(Rdmacm, CallsOutOfOrderAndOtherHostsAreRefused) {
  rdma_cm_id* id = kept(client.create_id());
  EXPECT_EQ(error_in(rdma_resolve_route(id, 1)), EINVAL);
  EXPECT_EQ(error_in(rdma_connect(id, nullptr)), EINVAL);
  EXPECT_EQ(error_in(rdma_disconnect(id)), EINVAL);
  sockaddr_storage elsewhere = socket_address("203.0.113.9", 1);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, generic(elsewhere), 1), 0);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_ADDR_ERROR).status, -ENODEV);
}

TEST_F(Rdmacm, ADatagramServiceIsFoundOrIsUnreachable) {
  rdma_cm_id* listener = kept(server.listen("127.0.0.1", 0, RDMA_PS_UDP));
  EXPECT_EQ(request_connection("127.0.0.1", listener).param.ud.private_data_len, 180);
  ASSERT_EQ(rdma_accept(passive, nullptr), 0);
  const rdma_ud_param found = client.expect(RDMA_CM_EVENT_ESTABLISHED).param.ud;
  EXPECT_EQ(std::tuple(found.qp_num, found.qkey, found.private_data_len),
            std::tuple(passive->qp->qp_num, RDMA_UDP_QKEY, 136));
  request_connection("127.0.0.1", listener);
  ASSERT_EQ(rdma_reject(passive, nullptr, 0), 0);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_UNREACHABLE).status, 2);
}

TEST_F(Rdmacm, DestroyingAnIdWaitsForItsEventAndMigrationMovesIt) {
  rdma_cm_id* id = client.create_id();
  sockaddr_storage address = socket_address("127.0.0.1", 1);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, generic(address), 1), 0);
  ASSERT_EQ(rdma_migrate_id(id, server.channel), 0);
  EXPECT_FALSE(is_readable(client.channel->fd, 0ms));
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(server.channel, &event), 0);
  auto destroyed = std::async(std::launch::async, rdma_destroy_id, id);
  EXPECT_EQ(destroyed.wait_for(50ms), std::future_status::timeout);
  rdma_ack_cm_event(event);
  EXPECT_EQ(destroyed.get(), 0);
}

TEST_F(Rdmacm, RpollWorksOnOrdinaryDescriptors) {
  pollfd writable{server.channel->fd, POLLOUT, 0};
  EXPECT_EQ(rpoll(&writable, 1, 0), 1);
}

TEST_F(Rdmacm, ThePeerHasNoEceOptions) {
  rdma_cm_id* id = kept(client.create_id());
  ibv_ece ece{.vendor_id = 1, .options = 7};
  EXPECT_EQ(rdma_set_local_ece(id, &ece), 0);
  EXPECT_EQ(rdma_get_remote_ece(id, &ece), 0);
  EXPECT_EQ(ece.options, 0);
  EXPECT_EQ(error_in(rdma_set_local_ece(id, &ece)), EINVAL);
}

using IwarpRdmacm = Rdmacm;

TEST_F(IwarpRdmacm, PrivateDataIsExactAndDepthsAreMadeToFit) {
  std::array<uint8_t, 255> data{};
  fill_pattern(data, 1);
  rdma_cm_id* listener = kept(server.listen("127.0.0.1"));
  rdma_conn_param asked{data.data(), 255, 2, 5};
  const CmEvent request = request_connection("127.0.0.1", listener, &asked);
  const rdma_conn_param& seen = request.param.conn;
  EXPECT_EQ(std::tuple(seen.private_data_len, seen.responder_resources, seen.initiator_depth),
            std::tuple(255, 5, 2));
  EXPECT_TRUE(has_pattern(std::span(request.data).first(255), 1));
  rdma_conn_param offered{data.data(), 3, 1, 9};
  const rdma_conn_param reply = accept(&offered).param.conn;
  EXPECT_EQ(std::tuple(reply.private_data_len, reply.responder_resources, reply.initiator_depth),
            std::tuple(3, 2, 5));
  EXPECT_EQ(request_connection("127.0.0.1", listener).param.conn.private_data_len, 0);
}

TEST_F(IwarpRdmacm, DataComesBeforeDisconnectedWhichEachSideGetsOnce) {
  request_connection("127.0.0.1", kept(server.listen("127.0.0.1")));
  for (int count = 0; count < 2; ++count)
    ASSERT_EQ(rdma_post_recvv(passive, nullptr, nullptr, 0), 0);
  accept();
  ASSERT_EQ(rdma_post_sendv(active, nullptr, nullptr, 0, 0), 0);
  ASSERT_EQ(rdma_disconnect(active), 0);
  server.expect(RDMA_CM_EVENT_DISCONNECTED);
  std::array<ibv_wc, 2> received{};
  ASSERT_EQ(ibv_poll_cq(passive->recv_cq, 2, received.data()), 2);
  EXPECT_EQ(std::tuple(received[0].status, received[1].status),
            std::tuple(IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR));
  ASSERT_EQ(rdma_disconnect(passive), 0);
  client.expect(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_FALSE(is_readable(client.channel->fd, 50ms) || is_readable(server.channel->fd, 0ms));
}

TEST_F(IwarpRdmacm, ARejectionHasItsDataAndNobodyListeningIsRefused) {
  rdma_cm_id* listener = server.listen("127.0.0.1");
  const uint16_t port = port_of(listener);
  request_connection("127.0.0.1", listener);
  ASSERT_EQ(rdma_reject(passive, "no", 2), 0);
  const CmEvent rejection = client.expect(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(std::tuple(rejection.status, rejection.param.conn.private_data_len, rejection.data[1]),
            std::tuple(-ECONNRESET, 2, 'o'));

  ASSERT_EQ(rdma_connect(kept(with_qp(client.resolve("127.0.0.1", port))), nullptr), 0);
  ASSERT_TRUE(is_readable(server.channel->fd, 20s));
  rdma_destroy_id(listener);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_REJECTED).status, -ECONNRESET);
  ASSERT_EQ(rdma_connect(kept(with_qp(client.resolve("127.0.0.1", port))), nullptr), 0);
  EXPECT_EQ(client.expect(RDMA_CM_EVENT_REJECTED).status, -ECONNREFUSED);
}

TEST_F(IwarpRdmacm, AConnectionNeedsAQpAndThereAreNoDatagrams) {
  EXPECT_EQ(error_in(rdma_connect(kept(client.resolve("127.0.0.1", 1)), nullptr)), EINVAL);
  sockaddr_storage address = socket_address("127.0.0.1", 0);
  EXPECT_EQ(error_in(rdma_bind_addr(kept(server.create_id(RDMA_PS_UDP)), generic(address))),
            EOPNOTSUPP);
}

TEST_F(IwarpRdmacm, ConnectRequestsBeyondTheBacklogWait) {
  rdma_cm_id* listener = kept(server.listen("127.0.0.1"));
  ASSERT_EQ(rdma_listen(listener, 1), 0);
  for (int count = 0; count < 5; ++count) {
    ASSERT_EQ(rdma_connect(kept(with_qp(client.resolve("127.0.0.1", port_of(listener)))), nullptr),
              0);
  }
  for (int count = 0; count < 5; ++count) {
    rdma_reject(kept(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id), nullptr, 0);
  }
  for (int count = 0; count < 5; ++count) client.expect(RDMA_CM_EVENT_REJECTED);
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  return urnic::test::run_applicable_tests();
}
