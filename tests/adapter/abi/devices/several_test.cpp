// Several devices in one process.
#include <sys/wait.h>

#include <set>

#include "adapter/abi/devices/devices.hpp"

namespace urnic::test {
namespace {

using Devices = TwoNodes;

TEST_F(Devices, EachHasItsOwnNameGuidGidAndTransport) {
  EXPECT_EQ(device_names(), (std::vector<std::string>{"urnic0", "urnic1", "urnic2", "urnic3"}));
  std::set<uint64_t> guids;
  for (int place = 0; place < device_count; ++place) {
    ibv_context* context = open_device(place);
    ibv_device_attr attributes{};
    ibv_gid gid{};
    check(ibv_query_device(context, &attributes), "ibv_query_device");
    check(ibv_query_gid(context, 1, 0, &gid), "ibv_query_gid");
    EXPECT_EQ(attributes.node_guid, ibv_get_device_guid(context->device));
    EXPECT_EQ(gid.raw[15], place + 1);
    EXPECT_EQ(context->device->transport_type, place < 2 ? IBV_TRANSPORT_IB : IBV_TRANSPORT_IWARP);
    guids.insert(attributes.node_guid);
    ibv_close_device(context);
  }
  EXPECT_EQ(guids.size(), device_count);
}

TEST_F(Devices, TheyReachEachOther) {
  constexpr uint32_t length = 300'000;
  connect({.device = 0}, {.device = 1});
  fill_pattern(a->bytes(0, length), 1);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, length}), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ, length, length}), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(a->bytes(length, length), 1));
}

TEST_F(Devices, ADatagramReachesAnotherByItsLid) {
  connect({.type = IBV_QPT_UD, .device = 0}, {.type = IBV_QPT_UD, .device = 1});
  ibv_ah_attr by_lid{.dlid = 2, .port_num = 1};
  a->ah = check(ibv_create_ah(a->pd, &by_lid), "ibv_create_ah");
  b([](Node& node) { node.receive(100); });
  EXPECT_EQ(a->run({}), IBV_WC_SUCCESS);
  EXPECT_EQ(b([](Node& node) { return node.poll().byte_len; }), grh_bytes + 8);
}

TEST_F(Devices, AKeyOfOneIsNoKeyOnAnother) {
  const Node first({.device = 0});
  Node second({.device = 1});
  const ibv_mr* foreign = first.register_memory(second.buffer, 4096);
  EXPECT_NE(first.mr->rkey, second.mr->rkey);
  Node third({.device = 1});
  second.connect(third.qp_info());
  third.connect(second.qp_info());
  EXPECT_EQ(
      third.run({IBV_WR_RDMA_WRITE}, [&](ibv_send_wr& work) { work.wr.rdma.rkey = foreign->rkey; }),
      IBV_WC_REM_ACCESS_ERR);
  ibv_qp_init_attr mixed{nullptr, first.cq, first.cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC};
  EXPECT_EQ(ibv_create_qp(second.pd, &mixed), nullptr);
}

TEST_F(Devices, ARegionOutlivesOneOnTheSamePagesOfAnother) {
  constexpr uint32_t length = 1 << 16;
  const Node first({.device = 0});
  ibv_mr* earlier = first.register_memory(map_memory(length), length);
  connect({.device = 1});
  const ibv_mr* later = a->register_memory(earlier->addr, length);
  const std::span bytes(static_cast<uint8_t*>(later->addr), length);
  const auto is_written = [&](uint64_t seed) {
    b([seed, address = reinterpret_cast<uintptr_t>(later->addr), key = later->rkey](Node& node) {
      fill_pattern(node.bytes(0, length), seed);
      check(node.run({IBV_WR_RDMA_WRITE, length},
                     [&](ibv_send_wr& work) {
                       work.wr.rdma = {address, key};
                     }),
            "WRITE");
    });
    return has_pattern(bytes, seed);
  };
  EXPECT_TRUE(is_written(1) && is_written(2));
  check(ibv_dereg_mr(earlier), "ibv_dereg_mr");
  EXPECT_TRUE(is_written(3));
}

TEST_F(Devices, TheCmPicksTheDeviceByAddress) {
  for (int place = 0; place < device_count; ++place) {
    const std::string address = "127.0.0." + std::to_string(place + 1);
    for (const char* listened : {address.c_str(), "0.0.0.0", "::"}) {
      const CmPair pair(listened, address.c_str());
      EXPECT_EQ(name_of(pair.client->verbs), device_names()[place]);
      EXPECT_EQ(pair.server->verbs, pair.client->verbs);
      pair.post_message();
      EXPECT_TRUE(pair.message_arrives()) << listened << " from " << address;
    }
  }
}

TEST_F(Devices, TheCmConnectsTwoOfOneTransport) {
  for (const auto& [source, destination] : {std::pair("127.0.0.1", "127.0.0.2"),
                                            {"127.0.0.2", "127.0.0.1"},
                                            {"127.0.0.3", "127.0.0.4"},
                                            {"127.0.0.4", "127.0.0.3"}}) {
    const CmPair pair("0.0.0.0", destination, source);
    EXPECT_NE(pair.server->verbs, pair.client->verbs);
    pair.post_message();
    EXPECT_TRUE(pair.message_arrives()) << source;
  }
}

TEST_F(Devices, AWildcardListenerNeedsItsPortOnEveryOne) {
  const CmChannel events;
  rdma_cm_id* narrow = events.listen("127.0.0.2");
  const uint16_t port = port_of(narrow);
  rdma_cm_id* wide = events.create_id();
  sockaddr_storage any = socket_address("0.0.0.0", port);
  EXPECT_TRUE(rdma_bind_addr(wide, generic(any)) != 0 || rdma_listen(wide, 0) != 0);
  for (rdma_cm_id* id : {narrow, wide}) rdma_destroy_id(id);
  rdma_destroy_id(events.listen("0.0.0.0", port));
}

#ifndef __SANITIZE_THREAD__
TEST_F(Devices, AForkedChildOpensEachAnew) {
  const std::array<Node, 2> inherited{Node({.device = 0}), Node({.device = 1})};
  const pid_t child = fork();
  if (child == 0) {
    bool is_right = true;
    for (const Node& parents : inherited) {
      Node own(parents.setup);
      own.connect(own.qp_info());
      is_right &= ibv_alloc_pd(parents.context) == nullptr &&
                  own.run({IBV_WR_RDMA_WRITE}) == IBV_WC_SUCCESS;
    }
    _exit(is_right ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}
#endif

}  // namespace
}  // namespace urnic::test
