// Every kind of region, windows, and the two operations that are about memory.
#include <sys/mman.h>

#include <cstring>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

constexpr unsigned flush_global = 1U << 8;
constexpr unsigned flush_persistent = 1U << 9;
constexpr uint64_t with_flush = 1U << 11;

class Memory : public Pair {
 protected:
  // Writes to the target that `offer` gives, and reads it back.
  template <typename Offer>
  void expect_usable(Offer offer, uint32_t length = 6000) {
    connect();
    const Target target = b(offer);
    for (const uint64_t seed : {1, 2}) {
      fill_pattern(a->bytes(0, length), seed);
      ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, length}, with_target(target)), IBV_WC_SUCCESS);
      ASSERT_EQ(a->run({IBV_WR_RDMA_READ, length, 0x10000}, with_target(target)), IBV_WC_SUCCESS);
      EXPECT_TRUE(has_pattern(a->bytes(0x10000, length), seed));
    }
  }

  // Newer headers have this right after wr_atomic_write.
  ibv_wc_status flush(Target target, size_t length, uint8_t placement, uint8_t level = 0) {
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(a->qp);
    void (*wr_flush)(ibv_qp_ex*, uint32_t, uint64_t, size_t, uint8_t, uint8_t) = nullptr;
    std::memcpy(&wr_flush, reinterpret_cast<char*>(qp) + offsetof(ibv_qp_ex, wr_atomic_write) + 8,
                8);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    wr_flush(qp, target.rkey, target.address, length, placement, level);
    check(ibv_wr_complete(qp), "ibv_wr_complete");
    return a->poll().status;
  }
};

ibv_mr* register_file(const Node& node, unsigned access, FILE** kept = nullptr) {
  FILE* file = check(std::tmpfile(), "tmpfile");
  check(ftruncate(fileno(file), 8192), "ftruncate");
  void* memory = mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
  if (kept != nullptr) {
    *kept = file;
  } else {
    std::fclose(file);
  }
  return node.register_memory(memory, 8192, access);
}

// Binds a window over bytes 100 to 6099 of the buffer.
ibv_wc_status bind_type_2(const Node& node, ibv_mw* window, unsigned access = remote_access) {
  window->rkey = ibv_inc_rkey(window->rkey);
  return node.run({IBV_WR_BIND_MW}, [&](ibv_send_wr& request) {
    request.bind_mw = {window, window->rkey, {node.mr, node.qp_info().address + 100, 6000, access}};
  });
}

Target offer_type_2(Node& node) {
  ibv_mw* window = ibv_alloc_mw(node.pd, IBV_MW_TYPE_2);
  check(bind_type_2(node, window), "bind");
  return {node.qp_info().address + 100, window->rkey};
}

TEST_F(Memory, ARegionMayHaveAnyAddress) {
  expect_usable([](Node& node) {
    return Target{0x7000,
                  ibv_reg_mr_iova(node.pd, node.buffer + 4096, 8192, 0x7000, full_access)->rkey};
  });
  EXPECT_TRUE(b_holds(4096, 6000, 2));
  expect_usable([](Node& node) {
    return Target{
        16, node.register_memory(node.buffer + 5, 8192, full_access | IBV_ACCESS_ZERO_BASED)->rkey};
  });
  EXPECT_TRUE(b_holds(21, 6000, 2));
}

TEST_F(Memory, ARegionMayBeLargerThanFourGibibytes) {
  expect_usable([](Node& node) {
    constexpr size_t length = size_t{5} << 30;
    Target target = target_of(node.register_memory(map_memory(length), length));
    target.address += (size_t{4} << 30) - 3000;
    return target;
  });
}

TEST_F(Memory, FilesAndHugePagesCanBeRegistered) {
  expect_usable([](Node& node) { return target_of(register_file(node, full_access)); });
  expect_usable([](Node& node) {
    constexpr size_t length = 8 << 20;
    uint8_t* memory = map_memory(length);
    madvise(memory, length, MADV_HUGEPAGE);
    return target_of(node.register_memory(memory + length / 2, length / 2));
  });
}

TEST_F(Memory, TheStackCanBeRegistered) {
  connect();
  std::array<uint8_t, 100> local{};
  const ibv_sge sge{reinterpret_cast<uintptr_t>(local.data()), 100,
                    a->register_memory(local.data(), 100)->lkey};
  b_fills(0, 100, 8);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ}, [&](ibv_send_wr& request) { *request.sg_list = sge; }),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(local, 8));
}

TEST_F(Memory, ATruncatedFileIsAnAccessError) {
  connect();
  const Target target = b([](Node& node) {
    FILE* file = nullptr;
    const ibv_mr* region = register_file(node, full_access, &file);
    check(ftruncate(fileno(file), 0), "ftruncate");
    std::fclose(file);
    return target_of(region);
  });
  const auto atomic = [&](ibv_send_wr& request) {
    request.wr.atomic = {target.address, 1, 0, target.rkey};
  };
  EXPECT_EQ(a->run({IBV_WR_ATOMIC_FETCH_AND_ADD}, atomic), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Memory, OnDemandRegionsFollowTheMapping) {
  expect_usable([](Node& node) {
    mprotect(node.buffer, 8192, PROT_NONE);
    const ibv_mr* region =
        node.register_memory(node.buffer, 8192, full_access | IBV_ACCESS_ON_DEMAND);
    mprotect(node.buffer, 8192, PROT_READ | PROT_WRITE);
    return target_of(region);
  });
  expect_usable([](Node& node) {
    return Target{
        node.qp_info().address,
        node.register_memory(nullptr, SIZE_MAX, full_access | IBV_ACCESS_ON_DEMAND)->rkey};
  });
}

TEST_F(Memory, AdviceFaultsPagesInAndChecksItsRange) {
  const Node node({.access = full_access | IBV_ACCESS_ON_DEMAND});
  const auto advise = [&](ibv_sge sge) {
    return ibv_advise_mr(node.pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH,
                         &sge, 1);
  };
  EXPECT_EQ(advise(node.sge(0, 4096)), 0);
  unsigned char resident = 0;
  mincore(node.buffer, 4096, &resident);
  EXPECT_EQ(resident & 1, 1);
  EXPECT_EQ(advise(node.sge(1, 1 << 20)), EFAULT);
  EXPECT_EQ(advise({node.qp_info().address, 8, node.register_memory(node.buffer, 8)->lkey}),
            EINVAL);
}

TEST_F(Memory, DeviceMemoryIsReachedByOffset) {
  expect_usable([](Node& node) {
    ibv_alloc_dm_attr wanted{8192};
    ibv_dm* memory = check(ibv_alloc_dm(node.context, &wanted), "ibv_alloc_dm");
    return Target{
        0, ibv_reg_dm_mr(node.pd, memory, 64, 8000, full_access | IBV_ACCESS_ZERO_BASED)->rkey};
  });
  ibv_alloc_dm_attr wanted{64};
  ibv_dm* memory = ibv_alloc_dm(a->context, &wanted);
  fill_pattern(a->bytes(0, 32), 5);
  ASSERT_EQ(ibv_memcpy_to_dm(memory, 32, a->buffer, 32), 0);
  EXPECT_EQ(ibv_memcpy_to_dm(memory, 36, a->buffer, 32), EFAULT);
  const ibv_mr* region = ibv_reg_dm_mr(a->pd, memory, 32, 32, IBV_ACCESS_ZERO_BASED);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE},
                   [&](ibv_send_wr& request) {
                     *request.sg_list = {0, 32, region->lkey};
                   }),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(b_holds(0, 32, 5));
  EXPECT_EQ(ibv_free_dm(memory), EBUSY);
}

TEST_F(Memory, TheNullRegionReadsAsZeroesAndSwallowsWrites) {
  connect();
  synchronize();
  const uint32_t lkey = ibv_alloc_null_mr(a->pd)->lkey;
  const auto nothing = [&](ibv_send_wr& request) { *request.sg_list = {0, 50'000, lkey}; };
  b_fills(0, 100'000, 1);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ}, nothing), IBV_WC_SUCCESS);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, nothing), IBV_WC_SUCCESS);
  b_receives(50'000, 50'000);
  EXPECT_EQ(a->run({}, nothing), IBV_WC_SUCCESS);
  EXPECT_TRUE(b_is_zero(0, 100'000));
}

TEST_F(Memory, ReregistrationChangesARegionOrNothing) {
  expect_usable([](Node& node) {
    ibv_mr* region = node.register_memory(node.buffer, 8, 0);
    constexpr int changes = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS;
    check(ibv_rereg_mr(region, changes, nullptr, node.buffer + 64, 6000, full_access),
          "ibv_rereg_mr");
    const int refused =
        ibv_rereg_mr(region, changes, nullptr, node.buffer, 8, IBV_ACCESS_REMOTE_WRITE);
    check(refused == IBV_REREG_MR_ERR_CMD ? 0 : EPROTO, "rights that are not allowed");
    const int malformed = ibv_rereg_mr(region, changes, nullptr, node.buffer, 0, full_access);
    check(malformed == IBV_REREG_MR_ERR_INPUT ? 0 : EPROTO, "an empty range");
    return target_of(region);
  });
  EXPECT_TRUE(b_holds(64, 6000, 2));
}

TEST_F(Memory, AfterManyRegistrationsLiveKeysWorkAndStaleOnesDoNot) {
  a = std::make_unique<Node>();
  std::vector<uint32_t> live;
  std::vector<uint32_t> stale;
  for (int index = 0; index < 100'000; ++index) {
    ibv_mr* region = a->register_memory(a->buffer, 64);
    (index % 100 == 0 ? live : stale).push_back(region->rkey);
    if (index % 100 != 0) ibv_dereg_mr(region);
  }
  a->connect(a->qp_info());
  for (const uint32_t rkey : live) {
    ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, 8, 128}, with_rkey(rkey)), IBV_WC_SUCCESS);
  }
  for (const uint32_t key : stale) {
    // Advice tells a dead key from a live one without costing a QP.
    ibv_sge sge{a->qp_info().address, 8, key};
    ASSERT_EQ(ibv_advise_mr(a->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &sge, 1), ENOENT);
  }
  a->post({IBV_WR_RDMA_WRITE, 8, 128}, with_rkey(stale.front()));
  EXPECT_EQ(a->event(), IBV_EVENT_QP_ACCESS_ERR);
}

TEST_F(Memory, AType1WindowGrantsItsRangeUntilItIsRebound) {
  static ibv_mw* window = nullptr;
  static constexpr auto bind = [](Node& node, uint64_t length) {
    ibv_mw_bind wanted{
        1, IBV_SEND_SIGNALED, {node.mr, node.qp_info().address + 100, length, remote_access}};
    check(ibv_bind_mw(node.qp, window, &wanted), "ibv_bind_mw");
    check(node.poll().opcode == IBV_WC_BIND_MW ? 0 : EPROTO, "the completion");
    return Target{wanted.bind_info.addr, window->rkey};
  };
  expect_usable([](Node& node) {
    window = ibv_alloc_mw(node.pd, IBV_MW_TYPE_1);
    return bind(node, 6000);
  });
  EXPECT_EQ(b([](Node& node) { return ibv_dereg_mr(node.mr); }), EBUSY);
  const Target old = b([](Node& node) { return bind(node, 6000); });
  b([](Node& node) { bind(node, 0); });
  EXPECT_EQ(b([](Node& node) { return ibv_dereg_mr(node.mr); }), 0);
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target(old)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Memory, AType2WindowHasItsOwnBounds) {
  expect_usable(offer_type_2);
  EXPECT_TRUE(b_holds(100, 6000, 2));
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, 6001}, with_target(b(offer_type_2))), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Memory, AType2WindowEndsWithALocalOrARemoteInvalidate) {
  for (const bool is_remote : {false, true}) {
    connect();
    const Target target = b(offer_type_2);
    ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target(target)), IBV_WC_SUCCESS);
    if (is_remote) {
      b_receives(8);
      ASSERT_EQ(a->run({.opcode = IBV_WR_SEND_WITH_INV, .tag = target.rkey}), IBV_WC_SUCCESS);
      const ibv_wc received = b_polls();
      EXPECT_EQ(std::tuple(received.wc_flags, received.invalidated_rkey),
                std::tuple(IBV_WC_WITH_INV, target.rkey));
    } else {
      ASSERT_EQ(
          b([=](Node& node) { return node.run({.opcode = IBV_WR_LOCAL_INV, .tag = target.rkey}); }),
          IBV_WC_SUCCESS);
    }
    EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, with_target(target)), IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_F(Memory, BadBindsAndInvalidatesFail) {
  connect();
  ibv_mw* window = ibv_alloc_mw(a->pd, IBV_MW_TYPE_2);
  ASSERT_EQ(bind_type_2(*a, window), IBV_WC_SUCCESS);
  EXPECT_EQ(bind_type_2(*a, window), IBV_WC_MW_BIND_ERR);
  connect({.access = full_access});
  EXPECT_EQ(bind_type_2(*a, ibv_alloc_mw(a->pd, IBV_MW_TYPE_2)), IBV_WC_MW_BIND_ERR);
  connect();
  EXPECT_EQ(a->run({.opcode = IBV_WR_LOCAL_INV, .tag = a->mr->rkey}), IBV_WC_MW_BIND_ERR);
  connect();
  b_receives(8);
  EXPECT_EQ(a->run({.opcode = IBV_WR_SEND_WITH_INV, .tag = a->peer.rkey}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b_polls().status, IBV_WC_MW_BIND_ERR);
}

TEST_F(Memory, AnAtomicWriteStoresOneAlignedWord) {
  connect();
  a->word(0) = 0x0102030405060708;
  a->post({IBV_WR_ATOMIC_WRITE, 8, 0, 16});
  EXPECT_EQ(a->poll().opcode, IBV_WC_ATOMIC_WRITE);
  EXPECT_EQ(b_word(16), 0x0102030405060708);
  EXPECT_EQ(a->run({IBV_WR_ATOMIC_WRITE, 8, 0, 20}), IBV_WC_REM_INV_REQ_ERR);
}

TEST_F(Memory, AFlushNeedsTheRightForItsPlacement) {
  connect({.send_ops = with_flush});
  const Target file =
      b([](Node& node) { return target_of(register_file(node, full_access | flush_persistent)); });
  const Target plain =
      b([](Node& node) { return target_of(node.register_memory(node.buffer, 64, flush_global)); });
  ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, 5000}, with_target(file)), IBV_WC_SUCCESS);
  EXPECT_EQ(flush(file, 5000, 2), IBV_WC_SUCCESS);
  EXPECT_EQ(flush({0, file.rkey}, 0, 2, 1), IBV_WC_SUCCESS);
  EXPECT_EQ(flush(plain, 64, 1), IBV_WC_SUCCESS);
  EXPECT_EQ(flush(plain, 64, 2), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Memory, APersistentFlushFailsIfTheMappingIsGone) {
  connect({.send_ops = with_flush});
  const Target holed = b([](Node& node) {
    uint8_t* memory = map_memory(3 * 4096);
    const ibv_mr* region = node.register_memory(memory, 3 * 4096, flush_persistent);
    // A hole at either end could become part of the adapter's next mapping.
    munmap(memory + 4096, 4096);
    return target_of(region);
  });
  EXPECT_EQ(flush(holed, 8192, 2), IBV_WC_REM_OP_ERR);
}

}  // namespace
}  // namespace urnic::test
