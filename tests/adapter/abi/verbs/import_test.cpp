// ibv_import_*: the QP of `b` uses the memory that a node of this process has registered.
#include <fcntl.h>

#include <cstring>

#include "adapter/abi/verbs/pair.hpp"
#include "support/cm_link.hpp"

namespace urnic::test {
namespace {

// Opening it through /proc gives what passing it over a socket would.
ibv_context* import_device_of(pid_t owner, int cmd_fd) {
  const std::string path = "/proc/" + std::to_string(owner) + "/fd/" + std::to_string(cmd_fd);
  return check(ibv_import_device(::open(path.c_str(), O_RDWR)), "ibv_import_device");
}

class Import : public TwoProcesses {
 protected:
  // Returns false where the memory of another process is out of reach.
  bool start() {
    open();
    owner = std::make_unique<Node>();
    const int error = b([pid = getpid(), cmd_fd = owner->context->cmd_fd, pd = owner->pd->handle,
                         mr = owner->mr->handle, buffer = owner->buffer](Node& node) {
      node.context = import_device_of(pid, cmd_fd);
      node.pd = ibv_import_pd(node.context, pd);
      if (node.pd == nullptr) return errno;
      node.mr = check(ibv_import_mr(node.pd, mr), "ibv_import_mr");
      node.buffer = buffer;
      node.channel = check(ibv_create_comp_channel(node.context), "ibv_create_comp_channel");
      node.cq = check(ibv_create_cq(node.context, 512, nullptr, node.channel, 0), "ibv_create_cq");
      node.qp = node.create_qp();
      return 0;
    });
    EXPECT_EQ(error, peer_is("unattachable") ? EPERM : 0);
    if (error != 0) return false;
    b_connects();
    a->connect(b_qp_info());
    if (is_iwarp()) b([](Node& node) { node.link().finish_connect(); });
    return true;
  }

  std::unique_ptr<Node> owner;
};

TEST_F(Import, AQpSendsReceivesAndServesInTheOwnersMemory) {
  constexpr uint32_t length = 300'000;
  if (!start()) return;
  EXPECT_EQ(b([](Node& node) { return std::pair(node.mr->lkey, node.mr->length); }),
            std::pair(owner->mr->lkey, owner->mr->length));
  fill_pattern(a->bytes(0, length), 1);
  b_receives(length);
  EXPECT_EQ(a->run({IBV_WR_SEND, length}), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().byte_len, length);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, length, 0, length}), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(owner->bytes(0, length), 1) &&
              has_pattern(owner->bytes(length, length), 1));

  fill_pattern(owner->bytes(0, length), 2);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ, length}), IBV_WC_SUCCESS);
  EXPECT_EQ(b([](Node& node) {
              return node.run({IBV_WR_RDMA_WRITE, length, 0, length});
            }),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(a->bytes(0, length), 2) && has_pattern(a->bytes(length, length), 2));
}

TEST_F(Import, EveryKeyOfTheDomainWorksUntilItsOwnerTakesItBack) {
  if (!start()) return;
  uint64_t word = 0;
  ibv_mr* later = owner->register_memory(&word, sizeof word);
  const Target target = target_of(later);
  a->word(0) = 7;
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target(target)), IBV_WC_SUCCESS);
  EXPECT_EQ(word, 7);
  ASSERT_EQ(ibv_dereg_mr(later), 0);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target(target)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Import, AKeyOfAnotherDomainIsRefused) {
  if (!start()) return;
  owner->pd = check(ibv_alloc_pd(owner->context), "ibv_alloc_pd");
  const ibv_mr* other = owner->register_memory(owner->buffer, 8);
  EXPECT_EQ(
      b([handle = other->handle](Node& node) { return error_of(ibv_import_mr(node.pd, handle)); }),
      ENOENT);
  EXPECT_EQ(b([](Node& node) { return error_of(ibv_import_pd(node.context, 0xbad)); }), ENOENT);
  EXPECT_EQ(error_of(ibv_import_device(a->context->async_fd)), EINVAL);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target(target_of(other))), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Import, TheOwnerUsesTheImportersKeysAndTheirAtomicsExcludeEachOther) {
  constexpr uint64_t each = 300;
  if (!start()) return;
  const auto own = b([](Node& node) {
    static uint64_t word = 41;
    return target_of(node.register_memory(&word, sizeof word));
  });
  owner->connect(owner->qp_info());
  EXPECT_EQ(owner->run({IBV_WR_RDMA_READ, 8, 16}, with_target(own)), IBV_WC_SUCCESS);
  EXPECT_EQ(owner->word(16), 41);

  const WorkRequest increment{.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .offset = 8, .compare_add = 1};
  for (uint64_t round = 0; round < each; ++round) {
    a->post(increment);
    ASSERT_EQ(owner->run(increment), IBV_WC_SUCCESS);
    ASSERT_EQ(a->poll().status, IBV_WC_SUCCESS);
  }
  EXPECT_EQ(owner->word(0), 2 * each);
}

TEST_F(Import, DeviceMemoryIsSharedUntilItsOwnerFreesIt) {
  if (!start()) return;
  ibv_alloc_dm_attr wanted{64};
  ibv_dm* memory = check(ibv_alloc_dm(owner->context, &wanted), "ibv_alloc_dm");
  const auto [imported, rkey] = b([handle = memory->handle](Node& node) {
    ibv_dm* dm = check(ibv_import_dm(node.context, handle), "ibv_import_dm");
    check(ibv_memcpy_to_dm(dm, 0, "imported", 8), "ibv_memcpy_to_dm");
    const ibv_mr* region = ibv_reg_dm_mr(node.pd, dm, 0, 64, full_access | IBV_ACCESS_ZERO_BASED);
    return std::pair(dm, check(region, "ibv_reg_dm_mr")->rkey);
  });
  std::memcpy(a->buffer, " by RDMA", 8);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target({8, rkey})), IBV_WC_SUCCESS);
  std::string text(16, '?');
  ASSERT_EQ(ibv_memcpy_from_dm(text.data(), memory, 0, text.size()), 0);
  EXPECT_EQ(text, "imported by RDMA");
  ASSERT_EQ(ibv_free_dm(memory), 0);
  EXPECT_EQ(b([dm = imported](Node&) { return ibv_memcpy_to_dm(dm, 0, "too late", 8); }), EFAULT);
}

}  // namespace
}  // namespace urnic::test
