// Tag matching, with `a` as the receiver.
#include <infiniband/tm_types.h>

#include <cstring>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

constexpr unsigned matched = IBV_WC_TM_MATCH;
constexpr unsigned has_data = IBV_WC_TM_DATA_VALID;
constexpr uint32_t user_data = 0xabcd;
constexpr uint32_t tag_header_bytes = sizeof(ibv_tmh);
constexpr uint32_t rendezvous_bytes = sizeof(ibv_tmh) + sizeof(ibv_rvh);

struct TaggedCompletion {
  uint64_t id;
  ibv_wc_opcode opcode;
  unsigned flags;
  ibv_wc_status status = IBV_WC_SUCCESS;

  bool operator==(const TaggedCompletion&) const = default;
};

std::ostream& operator<<(std::ostream& out, const TaggedCompletion& wc) {
  return out << "id " << wc.id << ", opcode " << wc.opcode << ", flags " << wc.flags << ", status "
             << wc.status;
}

class TagMatching : public Pair {
 protected:
  // With no send queue of its own, the receiver's QP leaves rendezvous to the adapter.
  void start(uint32_t send_depth = 0) {
    open();
    ibv_cq_init_attr_ex wanted_cq{.cqe = 256,
                                  .channel = a->channel,
                                  .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_TM_INFO};
    cq = check(ibv_create_cq_ex(a->context, &wanted_cq), "ibv_create_cq_ex");
    a->cq = ibv_cq_ex_to_cq(cq);
    ibv_srq_init_attr_ex wanted{.attr = {16, 1},
                                .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                             IBV_SRQ_INIT_ATTR_CQ | IBV_SRQ_INIT_ATTR_TM,
                                .srq_type = IBV_SRQT_TM,
                                .pd = a->pd,
                                .cq = a->cq,
                                .tm_cap = {100, 8}};
    a->srq = check(ibv_create_srq_ex(a->context, &wanted), "ibv_create_srq_ex");
    a->setup.capacity.max_send_wr = send_depth;
    a->qp = a->create_qp();
    b_connects();
    a->connect(b_qp_info());
  }

  int operate(ibv_ops_wr& request) {
    ibv_ops_wr* bad = nullptr;
    return ibv_post_srq_ops(a->srq, &request, &bad);
  }

  // The buffer's wr_id is its offset. Returns its handle.
  uint32_t add(uint64_t tag, uint64_t offset, uint32_t length, uint64_t mask = UINT64_MAX) {
    std::array sges{a->sge(offset, 3), a->sge(offset + 3, length - 3)};
    ibv_ops_wr request{.opcode = IBV_WR_TAG_ADD,
                       .tm = {.add = {offset, sges.data(), 2, tag, mask}}};
    check(operate(request), "IBV_WR_TAG_ADD");
    return request.tm.handle;
  }

  TaggedCompletion run(ibv_ops_wr_opcode opcode, uint32_t handle, int flags = 0,
                       uint32_t seen = 0) {
    ibv_ops_wr request{9, nullptr, opcode, IBV_OPS_SIGNALED | flags, {seen, handle}};
    check(operate(request), "ibv_post_srq_ops");
    return next();
  }

  // The payload is a pattern whose seed is the tag. A rendezvous names it instead of carrying it.
  ibv_wc_status send(ibv_tmh_op opcode, uint64_t tag, uint32_t length, uint32_t rkey_error = 0) {
    return b([=](Node& node) {
      const bool is_named = opcode == IBV_TMH_RNDV;
      const ibv_tmh header{static_cast<uint8_t>(opcode), {}, htobe32(user_data), htobe64(tag)};
      const ibv_rvh source{htobe64(node.sge(4096, 0).addr), htobe32(node.mr->rkey + rkey_error),
                           htobe32(length)};
      std::memcpy(node.buffer, &header, sizeof header);
      std::memcpy(node.buffer + sizeof header, &source, sizeof source);
      fill_pattern(node.bytes(is_named ? 4096 : sizeof header, length), tag);
      return node.run({IBV_WR_SEND, is_named ? rendezvous_bytes : tag_header_bytes + length});
    });
  }

  TaggedCompletion next() {
    ibv_poll_cq_attr none{};
    if (!a->wait_on_cq([&] { return ibv_start_poll(cq, &none) == 0; }, 20s))
      throw std::runtime_error("no completion came");
    const TaggedCompletion wc{cq->wr_id, ibv_wc_read_opcode(cq), ibv_wc_read_wc_flags(cq),
                              cq->status};
    bytes = ibv_wc_read_byte_len(cq);
    ibv_wc_read_tm_info(cq, &match);
    ibv_end_poll(cq);
    return wc;
  }

  ibv_cq_ex* cq = nullptr;
  // Of the latest completion.
  uint32_t bytes = 0;
  ibv_wc_tm_info match{};
};

TEST_F(TagMatching, TheOldestBufferThatMatchesGetsThePayload) {
  start();
  add(0x15, 1000, 100);
  add(0x10, 2000, 100, 0xf0);
  add(0x17, 3000, 100);
  for (const uint64_t offset : {2000, 3000}) {
    ASSERT_EQ(send(IBV_TMH_EAGER, 0x17, 100), IBV_WC_SUCCESS);
    EXPECT_EQ(next(), (TaggedCompletion{offset, IBV_WC_TM_RECV, matched | has_data}));
    EXPECT_EQ(std::tuple(bytes, match.tag, match.priv), std::tuple(100, 0x17, user_data));
    EXPECT_TRUE(has_pattern(a->bytes(offset, 100), 0x17));
  }
  EXPECT_EQ(send(IBV_TMH_EAGER, 0x15, 101), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(next().status, IBV_WC_LOC_LEN_ERR);
}

TEST_F(TagMatching, ALongMessageReportsItsMatchBeforeItsData) {
  constexpr uint32_t length = 700'000;
  start();
  add(1, 8, length);
  ASSERT_EQ(send(IBV_TMH_EAGER, 1, length), IBV_WC_SUCCESS);
  EXPECT_EQ(next(), (TaggedCompletion{8, IBV_WC_TM_RECV, matched}));
  EXPECT_EQ(match.tag, 1);
  EXPECT_EQ(next(), (TaggedCompletion{8, IBV_WC_TM_RECV, has_data}));
  EXPECT_TRUE(bytes == length && has_pattern(a->bytes(8, length), 1));
}

TEST_F(TagMatching, ABufferAddedBehindAnUnexpectedMessageWaitsForTheCount) {
  start();
  add(1, 1000, 8);
  for (const uint64_t offset : {100, 200, 300}) a->receive(100, offset, offset);
  send(IBV_TMH_EAGER, 2, 8);
  add(2, 2000, 8);
  for (const uint64_t tag : {2, 1}) send(IBV_TMH_EAGER, tag, 8);
  send(IBV_TMH_NO_TAG, 2, 8);
  EXPECT_EQ(next(), (TaggedCompletion{100, IBV_WC_TM_RECV, 0}));
  EXPECT_TRUE(bytes == tag_header_bytes + 8 && has_pattern(a->bytes(100 + tag_header_bytes, 8), 2));
  EXPECT_EQ(next(), (TaggedCompletion{200, IBV_WC_TM_RECV, 0}));
  EXPECT_EQ(next(), (TaggedCompletion{1000, IBV_WC_TM_RECV, matched | has_data}));
  EXPECT_EQ(next(), (TaggedCompletion{300, IBV_WC_TM_NO_TAG, 0}));
  EXPECT_EQ(run(IBV_WR_TAG_SYNC, 0, IBV_OPS_TM_SYNC, 1),
            (TaggedCompletion{9, IBV_WC_TM_SYNC, IBV_WC_TM_SYNC_REQ}));
  EXPECT_EQ(run(IBV_WR_TAG_SYNC, 0, IBV_OPS_TM_SYNC, 2), (TaggedCompletion{9, IBV_WC_TM_SYNC, 0}));
  send(IBV_TMH_EAGER, 2, 8);
  EXPECT_EQ(next().id, 2000);
}

TEST_F(TagMatching, OnlyABufferThatNoMessageHasTakenCanBeDeleted) {
  start();
  const uint32_t first = add(1, 1000, 8);
  const uint32_t second = add(1, 2000, 8);
  EXPECT_EQ(run(IBV_WR_TAG_DEL, first), (TaggedCompletion{9, IBV_WC_TM_DEL, 0}));
  send(IBV_TMH_EAGER, 1, 8);
  EXPECT_EQ(next().id, 2000);
  EXPECT_EQ(run(IBV_WR_TAG_DEL, second).status, IBV_WC_TM_ERR);
  for (int added = 0; added < 100; ++added) add(1, 0, 8);
  ibv_ops_wr one_more{.opcode = IBV_WR_TAG_ADD};
  EXPECT_EQ(operate(one_more), ENOMEM);
}

TEST_F(TagMatching, TheAdapterFetchesARendezvousAndTellsTheSender) {
  constexpr uint32_t length = 300'000;
  start();
  EXPECT_EQ(a->try_post({}), EINVAL);
  for (uint64_t tag = 1; tag <= 40; ++tag) {
    add(tag, 8, length + 100);
    b_receives(64, 1000);
    ASSERT_EQ(send(IBV_TMH_RNDV, tag, length), IBV_WC_SUCCESS);
    EXPECT_EQ(next(), (TaggedCompletion{8, IBV_WC_TM_RECV, matched}));
    EXPECT_EQ(next(), (TaggedCompletion{8, IBV_WC_TM_RECV, has_data}));
    EXPECT_TRUE(bytes == length && has_pattern(a->bytes(8, length), tag));
    EXPECT_EQ(b_polls().byte_len, rendezvous_bytes);
    EXPECT_TRUE(b([](Node& node) {
      return node.buffer[1000] == IBV_TMH_FIN &&
             std::ranges::equal(node.bytes(1, rendezvous_bytes - 1),
                                node.bytes(1001, rendezvous_bytes - 1));
    }));
  }
  add(7, 8, length);
  send(IBV_TMH_RNDV, 7, length, 1);
  EXPECT_EQ(next().flags, matched);
  EXPECT_EQ(next().status, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(TagMatching, ARendezvousThatTheAdapterCannotDoLeavesItsHeaders) {
  for (const auto& [send_depth, room] : {std::pair(0U, 99U), {4U, 100U}}) {
    start(send_depth);
    add(5, 8, room);
    send(IBV_TMH_RNDV, 5, 100);
    EXPECT_EQ(next().status, IBV_WC_TM_RNDV_INCOMPLETE);
    EXPECT_EQ(std::tuple(bytes, match.tag, a->buffer[8]),
              std::tuple(rendezvous_bytes, 5, IBV_TMH_RNDV));
  }
}

}  // namespace
}  // namespace urnic::test
