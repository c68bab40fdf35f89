// Creating, changing and destroying objects, and the adapter's limits.
#include <sys/mman.h>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

class Objects : public testing::Test {
 protected:
  Objects() { check(ibv_query_device(node.context, &limits), "ibv_query_device"); }

  ibv_qp* try_qp(ibv_qp_cap capacity, ibv_qp_type type = IBV_QPT_RC) const {
    ibv_qp_init_attr wanted{nullptr, node.cq, node.cq, nullptr, capacity, type};
    return ibv_create_qp(node.pd, &wanted);
  }

  // `create` must work until there are `limit` objects, with the `existing` ones, and no further.
  static void expect_limit(int limit, int existing, const std::function<void*()>& create) {
    int count = existing;
    while (count <= limit && create() != nullptr) ++count;
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(count, limit);
  }

  Node node;
  ibv_device_attr limits{};
};

TEST_F(Objects, ExactlyAsManyAsAdvertisedCanBeCreated) {
  ibv_ah_attr address = node.address_of(node.qp_info().gid);
  ibv_srq_init_attr shared{nullptr, {1, 1, 0}};
  EXPECT_GE(limits.max_qp, 16384);
  EXPECT_GE(limits.max_mr, 262144);
  expect_limit(limits.max_qp, 1, [&] { return try_qp({1, 1, 1, 1, 0}); });
  expect_limit(limits.max_mr, 1, [&] { return ibv_reg_mr(node.pd, node.buffer, 8, 0); });
  expect_limit(limits.max_mw, 0, [&] { return ibv_alloc_mw(node.pd, IBV_MW_TYPE_1); });
  expect_limit(limits.max_cq, 1,
               [&] { return ibv_create_cq(node.context, 1, nullptr, nullptr, 0); });
  expect_limit(limits.max_pd, 1, [&] { return ibv_alloc_pd(node.context); });
  expect_limit(limits.max_ah, 0, [&] { return ibv_create_ah(node.pd, &address); });
  expect_limit(limits.max_srq, 0, [&] { return ibv_create_srq(node.pd, &shared); });
}

TEST_F(Objects, ExactlyAsLargeAsAdvertisedCanBeCreated) {
  const auto depth = static_cast<uint32_t>(limits.max_qp_wr);
  const auto sges = static_cast<uint32_t>(limits.max_sge);
  EXPECT_EQ(std::tuple(depth, sges), std::tuple(32768, 30));
  for (const ibv_qp_cap too_much : {ibv_qp_cap{depth + 1},
                                    {1, depth + 1},
                                    {1, 1, sges + 1},
                                    {1, 1, 1, sges + 1},
                                    {1, 1, 1, 1, 1025}}) {
    EXPECT_EQ(error_of(try_qp(too_much)), EINVAL);
  }
  node.qp = check(try_qp({depth, depth, sges, sges, 1024}), "the largest QP");
  node.connect(node.qp_info());
  uint32_t receives = 0;
  while (node.try_receive({}) == 0) ++receives;
  EXPECT_EQ(receives, depth);

  EXPECT_GE(limits.max_cqe, 1'000'000);
  EXPECT_EQ(error_of(ibv_create_cq(node.context, limits.max_cqe, nullptr, nullptr, 0)), 0);
  for (const int entries : {limits.max_cqe + 1, 0, -1}) {
    EXPECT_EQ(error_of(ibv_create_cq(node.context, entries, nullptr, nullptr, 0)), EINVAL);
  }
}

TEST_F(Objects, SizesAreRoundedUpAsMlx5Does) {
  ibv_qp_init_attr wanted{nullptr, node.cq, node.cq, nullptr, {100, 100, 1, 1, 0}, IBV_QPT_RC};
  node.qp = check(ibv_create_qp(node.pd, &wanted), "ibv_create_qp");
  EXPECT_EQ(std::tuple(wanted.cap.max_send_wr, wanted.cap.max_recv_wr, wanted.cap.max_inline_data),
            std::tuple(128, 128, 60));
  node.connect(node.qp_info());
  EXPECT_EQ(node.run({.opcode = IBV_WR_RDMA_WRITE,
                      .length = 60,
                      .flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE}),
            IBV_WC_SUCCESS);
  uint32_t receives = 0;
  while (node.try_receive({}) == 0) ++receives;
  EXPECT_EQ(receives, 128);

  EXPECT_EQ(ibv_create_cq(node.context, 128, nullptr, nullptr, 0)->cqe, 255);
  ibv_srq_init_attr shared{nullptr, {100, 1, 0}};
  ASSERT_NE(ibv_create_srq(node.pd, &shared), nullptr);
  EXPECT_EQ(shared.attr.max_wr, 127);
}

TEST_F(Objects, ExactlyAsManyMulticastGroupsAndMembersAsAdvertisedWork) {
  ibv_gid group{{0xff, 0x0e}};
  ibv_qp* member = try_qp({1, 1, 1, 1, 0}, IBV_QPT_UD);
  const auto join = [&](ibv_qp* qp) { return ibv_attach_mcast(qp, &group, 0) == 0 ? qp : nullptr; };
  expect_limit(limits.max_mcast_grp, 0, [&] {
    ++group.raw[15];
    return join(member);
  });
  group.raw[15] = 1;
  expect_limit(limits.max_mcast_qp_attach, 1, [&] {
    return join(try_qp({1, 1, 1, 1, 0}, IBV_QPT_UD));
  });
}

TEST_F(Objects, AQpNeedsItsCqsAndAKnownType) {
  ibv_qp_init_attr wanted{nullptr, nullptr, node.cq, nullptr, {1, 1, 1, 1, 0}, IBV_QPT_RC};
  EXPECT_EQ(error_of(ibv_create_qp(node.pd, &wanted)), EINVAL);
  std::swap(wanted.send_cq, wanted.recv_cq);
  EXPECT_EQ(error_of(ibv_create_qp(node.pd, &wanted)), EINVAL);
  const Node other;
  wanted.recv_cq = other.cq;
  EXPECT_EQ(error_of(ibv_create_qp(node.pd, &wanted)), EINVAL);
  EXPECT_EQ(error_of(try_qp({}, IBV_QPT_RAW_PACKET)), EOPNOTSUPP);
}

TEST_F(Objects, WhatIsInUseRefusesToGo) {
  EXPECT_EQ(ibv_dealloc_pd(node.pd), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(node.cq), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(node.channel), EBUSY);
  EXPECT_EQ(ibv_destroy_qp(node.qp), 0);
  EXPECT_EQ(ibv_destroy_cq(node.cq), 0);
  EXPECT_EQ(ibv_destroy_comp_channel(node.channel), 0);
  EXPECT_EQ(ibv_dealloc_pd(node.pd), EBUSY);
  EXPECT_EQ(ibv_dereg_mr(node.mr), 0);
  EXPECT_EQ(ibv_dealloc_pd(node.pd), 0);
}

TEST_F(Objects, ABadHandleIsAnError) {
  ASSERT_EQ(ibv_destroy_qp(node.qp), 0);
  ASSERT_EQ(ibv_destroy_cq(node.cq), 0);
  ibv_wc completion{};
  EXPECT_EQ(ibv_destroy_qp(node.qp), EINVAL);
  EXPECT_EQ(node.try_post({}), EINVAL);
  EXPECT_EQ(node.try_receive({}), EINVAL);
  EXPECT_EQ(node.move_to(IBV_QPS_RESET), EINVAL);
  EXPECT_LT(ibv_poll_cq(node.cq, 1, &completion), 0);
  EXPECT_EQ(ibv_dereg_mr(nullptr), EINVAL);
  EXPECT_EQ(error_of(ibv_alloc_pd(nullptr)), EINVAL);
  EXPECT_EQ(ibv_query_device(node.context, nullptr), EINVAL);
}

TEST_F(Objects, AnOverwrittenHandleFieldNamesNoObject) {
  const std::array fields{&node.qp->handle, &node.cq->handle, &node.mr->handle, &node.pd->handle};
  for (uint32_t* field : fields) *field ^= 0x100;
  EXPECT_EQ(node.move_to(IBV_QPS_RESET), EINVAL);
  EXPECT_EQ(error_of(ibv_reg_mr(node.pd, node.buffer, 8, 0)), EINVAL);
  EXPECT_EQ(ibv_destroy_qp(node.qp), ENOENT);
  EXPECT_EQ(ibv_destroy_cq(node.cq), ENOENT);
  EXPECT_EQ(ibv_dereg_mr(node.mr), ENOENT);
  EXPECT_EQ(ibv_dealloc_pd(node.pd), ENOENT);
  for (uint32_t* field : fields) *field ^= 0x100;
  EXPECT_EQ(ibv_destroy_qp(node.qp), 0);
}

TEST_F(Objects, TheStateMachineChecksMovesMasksAndValues) {
  EXPECT_EQ(node.try_receive({}), EINVAL);
  EXPECT_EQ(node.move_to(IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(node.move_to(IBV_QPS_INIT), EINVAL);
  constexpr int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  ibv_qp_attr values{.qp_state = IBV_QPS_INIT, .port_num = 2};
  EXPECT_EQ(ibv_modify_qp(node.qp, &values, mask), EINVAL);
  values.port_num = 1;
  EXPECT_EQ(ibv_modify_qp(node.qp, &values, mask | IBV_QP_QKEY), EINVAL);
  EXPECT_EQ(node.state(), IBV_QPS_RESET);
  EXPECT_EQ(ibv_modify_qp(node.qp, &values, mask), 0);
  EXPECT_EQ(node.try_post({}), EINVAL);

  const auto too_deep = static_cast<uint8_t>(limits.max_qp_rd_atom + 1);
  EXPECT_THROW(node.connect(node.qp_info(), {.read_depth = too_deep}), std::system_error);
  node.connect(node.qp_info(), {.timeout = 19, .read_depth = 3});
  ibv_qp_init_attr initial{};
  ASSERT_EQ(ibv_query_qp(node.qp, &values, IBV_QP_STATE, &initial), 0);
  EXPECT_EQ(std::tuple(values.qp_state, values.timeout, values.max_rd_atomic, values.dest_qp_num,
                       initial.send_cq),
            std::tuple(IBV_QPS_RTS, 19, 3, node.qp->qp_num, node.cq));
}

TEST_F(Objects, RegistrationChecksRightsAndMappings) {
  for (const size_t length : {size_t{8192}, size_t{64} << 20}) {
    uint8_t* memory = map_memory(length);
    EXPECT_EQ(error_of(ibv_reg_mr(node.pd, memory, length, unsigned{IBV_ACCESS_REMOTE_WRITE})),
              EINVAL);
    mprotect(memory + 4096, 4096, PROT_READ);
    EXPECT_EQ(error_of(ibv_reg_mr(node.pd, memory, length, unsigned{IBV_ACCESS_LOCAL_WRITE})),
              EFAULT);
    EXPECT_EQ(error_of(ibv_reg_mr(node.pd, memory, length,
                                  IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING)),
              0);
    munmap(memory + 4096, 4096);
    EXPECT_EQ(error_of(ibv_reg_mr(node.pd, memory, length, 0)), EFAULT);
    munmap(memory, length);
  }
}

TEST_F(Objects, TheGidTableHasLoopbackOfBothFamilies) {
  std::array<ibv_gid_entry, 4> entries{};
  ASSERT_EQ(ibv_query_gid_table(node.context, entries.data(), entries.size(), 0), 2);
  EXPECT_EQ(be64toh(entries[0].gid.global.interface_id), 0xffff7f000001);
  EXPECT_EQ(be64toh(entries[1].gid.global.interface_id), 1);
  EXPECT_EQ(entries[1].gid_type, IBV_GID_TYPE_ROCE_V2);
  EXPECT_EQ(ibv_query_gid_table(node.context, entries.data(), 1, 0), -EINVAL);
  EXPECT_EQ(ibv_query_gid_ex(node.context, 1, 3, entries.data(), 0), ENODATA);
  EXPECT_EQ(ibv_query_gid_ex(node.context, 1, 4, entries.data(), 0), EINVAL);
  EXPECT_EQ(ibv_query_gid_ex(node.context, 2, 0, entries.data(), 0), EINVAL);
}

TEST_F(Objects, AParentDomainSharesItsDomainsKeys) {
  ibv_td_init_attr none{};
  ibv_parent_domain_init_attr wanted{node.pd, check(ibv_alloc_td(node.context, &none), "td")};
  node.pd = check(ibv_alloc_parent_domain(node.context, &wanted), "parent domain");
  node.qp = node.create_qp();
  node.connect(node.qp_info());
  EXPECT_EQ(node.run({IBV_WR_RDMA_WRITE, 8, 0, 8}), IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dealloc_td(wanted.td), EBUSY);
}

TEST_F(Objects, OnlyADmaBufCanBeRegisteredAsOne) {
  EXPECT_EQ(error_of(ibv_reg_dmabuf_mr(node.pd, 0, 8, 0, -1, 0)), EBADF);
  EXPECT_EQ(error_of(ibv_reg_dmabuf_mr(node.pd, 0, 8, 0, node.context->cmd_fd, 0)), EINVAL);
}

TEST_F(Objects, EceHasNoOptions) {
  ibv_ece offered{.vendor_id = 0x15b3, .options = 7};
  ibv_ece own{.options = ~0U, .comp_mask = ~0U};  // UCX leaves it uninitialised.
  ASSERT_EQ(ibv_set_ece(node.qp, &offered), 0);
  ASSERT_EQ(ibv_query_ece(node.qp, &own), 0);
  EXPECT_TRUE(offered.options == 0 && own.options == 0 && own.comp_mask == 0 && own.vendor_id != 0);
}

TEST_F(Objects, WhatIsLeftOutSaysSo) {
  ibv_wq_init_attr queue{};
  EXPECT_EQ(error_of(ibv_create_wq(node.context, &queue)), EOPNOTSUPP);
}

}  // namespace
}  // namespace urnic::test
