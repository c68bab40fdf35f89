// What programs see of `urnic fault`.
#include <future>
#include <random>

#include "adapter/abi/devices/devices.hpp"

namespace urnic::test {
namespace {

using Faults = TwoNodes;
using Clock = std::chrono::steady_clock;

constexpr Tuning impatient{.timeout = 8, .retries = 1};
constexpr Tuning patient{.timeout = 0};

// `urnic fault` returns only when the events are there.
std::optional<ibv_event_type> pending_event(const Node& node) {
  const std::optional<ibv_async_event> event = node.try_event(0ms);
  return event ? std::optional(event->event_type) : std::nullopt;
}

ibv_port_state port_state(const Node& node) {
  ibv_port_attr port{};
  check(ibv_query_port(node.context, 1, &port), "ibv_query_port");
  return port.state;
}

// Only the first request of a QP takes the general path.
void warm_up(const Node& node) {
  for (int count = 0; count < 3; ++count) check(node.run({IBV_WR_RDMA_WRITE}), "WRITE");
}

TEST_F(Faults, APortGoesDownAndUpForAllItsProcessesAndNoOthers) {
  connect({.device = 1});
  const Node bystander({.device = 0});
  ASSERT_TRUE(fault("urnic1 port-down"));
  EXPECT_EQ(pending_event(*a), IBV_EVENT_PORT_ERR);
  EXPECT_EQ(b([](Node& node) { return pending_event(node); }), IBV_EVENT_PORT_ERR);
  EXPECT_EQ(port_state(*a), IBV_PORT_DOWN);
  EXPECT_EQ(read_sysfs("urnic1/ports/1/state"), "1: DOWN");
  EXPECT_EQ(port_state(bystander), IBV_PORT_ACTIVE);
  EXPECT_EQ(read_sysfs("urnic0/ports/1/state"), "4: ACTIVE");

  ASSERT_TRUE(fault("urnic1 port-up"));
  EXPECT_EQ(pending_event(*a), IBV_EVENT_PORT_ACTIVE);
  EXPECT_EQ(read_sysfs("urnic1/ports/1/state"), "4: ACTIVE");
  EXPECT_EQ(pending_event(bystander), std::nullopt);
}

TEST_F(Faults, NothingLandsWhileThePortIsDown) {
  for (const ibv_wr_opcode opcode :
       {IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
    connect({}, impatient);
    warm_up(*a);
    b([](Node& node) { node.receive(8); });
    ASSERT_TRUE(fault("urnic0 port-down"));
    a->word(0) = 7;
    EXPECT_EQ(a->run({.opcode = opcode, .compare_add = 7}), IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(a->word(0), 7);
    EXPECT_EQ(b([](Node& node) { return node.word(0); }), 0);
    ASSERT_TRUE(fault("urnic0 port-up"));
  }
}

TEST_F(Faults, ADatagramIsLostWhileThePortIsDown) {
  connect({.type = IBV_QPT_UD});
  const auto arrives = [&](std::chrono::milliseconds within) {
    check(a->run({}), "SEND");
    return b([within](Node& node) { return node.try_poll(within).has_value(); });
  };
  for (int count = 0; count < 3; ++count) b([](Node& node) { node.receive(100); });
  EXPECT_TRUE(arrives(20s) && arrives(20s));
  ASSERT_TRUE(fault("urnic0 port-down"));
  EXPECT_FALSE(arrives(30ms));
  ASSERT_TRUE(fault("urnic0 port-up"));
  EXPECT_TRUE(arrives(20s));
}

TEST_F(Faults, ALongWriteStopsInMidTransferAndGoesOnLater) {
  constexpr uint32_t length = 32 << 20;
  connect({.buffer_bytes = length}, {.timeout = 14});
  fill_pattern(a->bytes(0, length), 1);
  warm_up(*a);
  auto outage = std::async(std::launch::async,
                           [] { return fault("urnic0 port-down") && fault("urnic0 port-up"); });
  do {
    ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, length}), IBV_WC_SUCCESS);
  } while (outage.wait_for(0s) != std::future_status::ready);
  EXPECT_TRUE(outage.get());
  EXPECT_TRUE(b([](Node& node) { return has_pattern(node.bytes(0, length), 1); }));
}

// Each round has a new QP, so that each begins on the direct path.
TEST_F(Faults, EachRequestTakesEffectOnceAndInOrderAcrossAnyShortFault) {
  constexpr std::array faults{"port-down", "loss=5%", "delay=200us", "reorder=10%,duplicate=10%",
                              "corrupt=2%"};
  constexpr uint32_t burst = 12;
  constexpr uint32_t room = 40'000;
  std::mt19937 random(1);
  for (size_t round = 0; round < 3 * faults.size(); ++round) {
    const std::string chosen = faults[round % faults.size()];
    SCOPED_TRACE(chosen);
    connect({}, {.timeout = 15});
    auto injection = std::async(
        std::launch::async, [&] { return fault("urnic0 " + chosen) && fault("urnic0 restore"); });
    uint64_t adds = 0;
    for (bool is_last = false; !is_last;) {
      is_last = injection.wait_for(0s) == std::future_status::ready;
      const uint64_t seed = random();
      const auto length = static_cast<uint32_t>(1 + random() % (random() % 2 == 0 ? 64 : room));
      b([](Node& node) {
        for (uint32_t index = 1; index <= burst; ++index) node.receive(room, index * room, index);
      });
      for (uint32_t index = 1; index <= burst; ++index) {
        fill_pattern(a->bytes(index * room, length), seed + index);
        a->post({.opcode = IBV_WR_SEND, .length = length, .offset = index * room, .flags = 0});
        a->post({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .flags = 0, .compare_add = 1});
      }
      ASSERT_EQ(a->run({IBV_WR_RDMA_READ}), IBV_WC_SUCCESS);
      ASSERT_EQ(a->word(0), adds += burst);
      ASSERT_TRUE(b([seed, length](Node& node) {
        for (uint32_t index = 1; index <= burst; ++index) {
          if (node.poll().wr_id != index ||
              !has_pattern(node.bytes(index * room, length), seed + index))
            return false;
        }
        return true;
      }));
    }
    EXPECT_TRUE(injection.get());
  }
}

TEST_F(Faults, LossAndDelayHoldUntilTheyAreCleared) {
  connect({}, patient);
  warm_up(*a);
  ASSERT_TRUE(fault("urnic0 delay=40ms"));
  const Clock::time_point start = Clock::now();
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_GE(Clock::now() - start, 80ms);

  connect({}, impatient);
  ASSERT_TRUE(fault("urnic0 delay=0 loss=100%"));
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  ASSERT_TRUE(fault("urnic0 loss 0"));
  connect({}, impatient);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_F(Faults, AQpInErrorFlushesAndLeavesOthersAlone) {
  connect();
  const Node other;
  a->receive(8);
  ASSERT_TRUE(fault("urnic0 qp-error=" + std::to_string(a->qp->qp_num)));
  EXPECT_EQ(pending_event(*a), IBV_EVENT_QP_FATAL);
  EXPECT_EQ(a->poll().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(b([](Node& node) { return node.state(); }), IBV_QPS_RTS);
  EXPECT_FALSE(fault("urnic1 qp-error=" + std::to_string(a->qp->qp_num)));

  ASSERT_TRUE(fault("urnic0 qp-error=all"));
  EXPECT_EQ(b([](Node& node) { return node.state(); }), IBV_QPS_ERR);
  EXPECT_EQ(other.state(), IBV_QPS_RESET);
}

TEST_F(Faults, AContextThatSawAFatalErrorStaysFailed) {
  connect();
  a->receive(8);
  ASSERT_TRUE(fault("urnic0 fatal"));
  EXPECT_EQ(pending_event(*a), IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(a->poll().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_THROW(Node(), std::system_error);

  ASSERT_TRUE(fault("urnic0 restore"));
  EXPECT_EQ(ibv_alloc_pd(a->context), nullptr);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(ibv_destroy_qp(a->qp), 0);
  Node fresh;
  fresh.connect(fresh.qp_info());
  EXPECT_EQ(fresh.run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
}

TEST_F(Faults, ARemovedDeviceEndsItsIdsAndAWildcardListenerServesItsReturn) {
  for (const auto& [name, address] : {std::pair("urnic1", "127.0.0.2"), {"urnic3", "127.0.0.4"}}) {
    const CmPair pair("0.0.0.0", address);
    ibv_device* device = pair.client->verbs->device;
    ASSERT_TRUE(fault(name + std::string(" remove")));
    EXPECT_EQ(pair.active.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id, pair.client);
    EXPECT_EQ(pair.passive.expect(RDMA_CM_EVENT_DEVICE_REMOVAL).id, pair.server);
    EXPECT_FALSE(is_readable(pair.passive.channel->fd, 0ms));
    EXPECT_EQ(device_names().size(), device_count - 1);
    EXPECT_EQ(read_sysfs(name + std::string("/node_desc")), "");
    EXPECT_EQ(ibv_open_device(device), nullptr);
    EXPECT_EQ(errno, ENODEV);
    EXPECT_THROW(CmPair("0.0.0.0", address), std::runtime_error);

    ASSERT_TRUE(fault(name + std::string(" restore")));
    EXPECT_EQ(read_sysfs(name + std::string("/node_desc")), "urnic");
    rdma_cm_id* client = with_qp(pair.active.resolve(address, port_of(pair.listener)));
    check(rdma_connect(client, nullptr), "rdma_connect");
    rdma_cm_id* server = with_qp(pair.passive.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    check(rdma_accept(server, nullptr), "rdma_accept");
    pair.active.expect(RDMA_CM_EVENT_ESTABLISHED);
    for (rdma_cm_id* id : {client, server}) rdma_destroy_ep(id);
  }
}

TEST_F(Faults, AnIwarpConnectionOutlastsAPortThatIsDown) {
  const CmPair pair("0.0.0.0", "127.0.0.3");
  pair.post_message();
  ASSERT_TRUE(pair.message_arrives());
  ASSERT_TRUE(fault("urnic2 port-down"));
  pair.post_message();
  ibv_wc early{};
  EXPECT_FALSE(eventually([&] { return ibv_poll_cq(pair.server->recv_cq, 1, &early) != 0; }, 50ms));
  ASSERT_TRUE(fault("urnic2 delay=1ms port-up"));
  EXPECT_TRUE(pair.message_arrives());
  EXPECT_FALSE(fault("urnic2 loss=1%"));
}

TEST_F(Faults, GidsMoveToOtherIndexesAndConnectionsGoOn) {
  connect({.device = 1});
  const std::string gid = read_sysfs("urnic1/ports/1/gids/0");
  ASSERT_TRUE(fault("urnic1 gid-change"));
  EXPECT_EQ(pending_event(*a), IBV_EVENT_GID_CHANGE);
  EXPECT_EQ(read_sysfs("urnic1/ports/1/gids/1"), gid);
  ibv_gid_entry entry{};
  EXPECT_EQ(ibv_query_gid_ex(a->context, 1, 0, &entry, 0), ENODATA);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_THROW(connect({.device = 1}), std::system_error);
  connect({.gid_index = 1, .device = 1});
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_SUCCESS);
  EXPECT_TRUE(fault("urnic1 gid-change"));
}

TEST_F(Faults, ANewAddressEndsOldConnectionsAndServesNewOnes) {
  connect({.device = 1}, impatient);
  warm_up(*a);
  const CmChannel events;
  rdma_cm_id* bound = events.listen("127.0.0.2");
  EXPECT_FALSE(fault("urnic1 address=127.0.0.1"));
  ASSERT_TRUE(fault("urnic1 address=127.0.0.99"));
  EXPECT_EQ(pending_event(*a), IBV_EVENT_GID_CHANGE);
  EXPECT_EQ(events.expect(RDMA_CM_EVENT_ADDR_CHANGE).id, bound);
  EXPECT_EQ(read_sysfs("urnic1/ports/1/gids/0"), "0000:0000:0000:0000:0000:ffff:7f00:0063");
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}), IBV_WC_RETRY_EXC_ERR);
  rdma_destroy_id(bound);

  for (const char* source : {"127.0.0.99", "127.0.0.1"}) {
    const CmPair pair("0.0.0.0", "127.0.0.99", source);
    EXPECT_EQ(name_of(pair.server->verbs), "urnic1");
    pair.post_message();
    EXPECT_TRUE(pair.message_arrives());
  }
  EXPECT_TRUE(fault("urnic1 address=127.0.0.2"));
}

}  // namespace
}  // namespace urnic::test
