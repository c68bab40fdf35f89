// Reliable Connection under loss, duplication and reordering.

#include "adapter/transport/roce/roce_pair.hpp"

namespace urnic::roce {
namespace {

using enum Operation;

void expect_all_succeeded(RocePair::Side& side, size_t count) {
  const std::vector<ibv_wc> completions = side.take_completions();
  EXPECT_EQ(completions.size(), count);
  for (const ibv_wc& wc : completions) EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
}

TEST(Roce, ALostAtomicAckDoesNotAddTwice) {
  RocePair pair;
  pair.b.memory[0] = std::byte{1};
  pair.drop_next("ATOMIC Acknowledge");
  pair.a.post(pair.b.request(fetch_add, 0, 8));
  pair.run();
  expect_all_succeeded(pair.a, 1);
  EXPECT_EQ(pair.sent("FETCH ADD").size(), 2);
  EXPECT_EQ(std::pair(raw(pair.a.memory[0]), raw(pair.b.memory[0])),
            (std::pair<uint8_t, uint8_t>(1, 6)));
}

TEST(Roce, NothingIsResentDuringAnRnrWaitThatOutlastsTheTimeout) {
  ibv_qp_attr values = RocePair::usual_attributes();
  values.min_rnr_timer = 0;
  RocePair pair(values);
  pair.a.post(pair.b.request(send, 0, 8));
  pair.run(655ms);
  EXPECT_EQ(pair.sent("SEND ONLY").size(), 1);
  pair.b.receive(0, 8);
  pair.run(1ms);
  expect_all_succeeded(pair.a, 1);
}

TEST(Roce, RnrDelaysAreTheSpecifications) {
  EXPECT_EQ(std::tuple(core::rnr_delay(1), core::rnr_delay(5), core::rnr_delay(12),
                       core::rnr_delay(31), core::rnr_delay(0)),
            std::tuple(10us, 60us, 640us, 491520us, 655360us));
}

TEST(Roce, ThePadIsOnTheWireButNotInThePayload) {
  RocePair pair;
  pair.drop_next("Acknowledge");
  pair.a.post(pair.b.request(write, 0, 33));
  pair.run(0ns);
  EXPECT_EQ(pair.in_flight.begin()->second.size(), 12 + 16 + 36 + 4);
  EXPECT_EQ(pair.log.at(0).payload.size(), 33);
}

TEST(Roce, AnAckPastAnUnansweredReadRetriesFromThatRead) {
  RocePair pair;
  pair.drop_next("READ response ONLY");
  for (const Operation operation : {write, read, write})
    pair.a.post(pair.b.request(operation, 0, 8));
  pair.run(2us);
  expect_all_succeeded(pair.a, 1);
  pair.run(10us);
  expect_all_succeeded(pair.a, 2);
  EXPECT_EQ(pair.sent("READ request").at(1).psn, protocol::Psn(41));
}

TEST(Roce, AReadThatIsCutOffAsksForTheRestOnly) {
  RocePair pair;
  std::ranges::fill(pair.b.memory, std::byte{7});
  pair.drop_next("READ response MIDDLE", 1);
  pair.a.post(pair.b.request(read, 0, 1200));
  pair.run();
  expect_all_succeeded(pair.a, 1);
  const protocol::Packet again = pair.sent("READ request").at(1);
  EXPECT_EQ(std::tuple(again.psn.value(), again.request.address, again.request.length),
            std::tuple(42, 512, 688));
  EXPECT_EQ(std::ranges::count(pair.a.memory, std::byte{7}), 1200);
}

TEST(Roce, AReadResponseCarriesTheMsnOfItsRequest) {
  RocePair pair;
  for (int count = 0; count < 3; ++count) pair.a.post(pair.b.request(read, 0, 8));
  pair.run();
  const std::vector<protocol::Packet> responses = pair.sent("READ response ONLY");
  EXPECT_EQ(std::tuple(responses.at(0).msn, responses.at(1).msn, responses.at(2).msn),
            std::tuple(1, 2, 3));
}

TEST(Roce, ARetransmissionDoesNotRepeatLocalWork) {
  RocePair pair;
  const Key window =
      pair.a.keys.add_window(pair.a.qp.domain(), core::KeyEntry::Kind::window_type_2);
  pair.drop_next("Acknowledge");
  pair.drop_next("Acknowledge", 2);
  pair.a.post(pair.b.request(write, 0, 8));
  pair.a.post(core::Bind{window, window, pair.a.key, IBV_ACCESS_REMOTE_READ, 0, 8});
  pair.a.post(pair.b.request(write, 0, 8));
  pair.a.post(core::Invalidate{window});
  pair.run();
  expect_all_succeeded(pair.a, 4);
  EXPECT_EQ(pair.sent("WRITE ONLY").size(), 4);
}

TEST(Roce, AFailedAtomicGetsAPlainNak) {
  RocePair pair;
  pair.a.post(pair.b.request(compare_swap, pair.b.memory.size(), 8));
  pair.run();
  EXPECT_EQ(pair.sent("Acknowledge").at(0).syndrome.byte(), 0x62);
  EXPECT_EQ(pair.a.take_completions().at(0).status, IBV_WC_REM_ACCESS_ERR);
}

TEST(Roce, APsnGapGetsOneNakAndManyMessagesShareAnAck) {
  RocePair pair;
  pair.drop_next("WRITE ONLY");
  for (int count = 0; count < 10; ++count) pair.a.post(pair.b.request(write, 0, 8));
  pair.run();
  expect_all_succeeded(pair.a, 10);
  const std::vector<protocol::Packet> answers = pair.sent("Acknowledge");
  ASSERT_EQ(answers.size(), 2);
  EXPECT_EQ(std::tuple(answers[0].syndrome.byte(), answers[0].psn.value(), answers[1].msn),
            std::tuple(0x60, 40, 10));
}

TEST(Roce, RetriesRunOutAfterTheirTimeouts) {
  RocePair pair;
  pair.delays = [](const protocol::Packet&) { return std::vector<Duration>{}; };
  pair.a.post(pair.b.request(write, 0, 8));
  pair.run(8 * timeout_of_exponent(14) - 1us);
  EXPECT_TRUE(pair.a.cq.empty());
  pair.run(timeout_of_exponent(14));
  EXPECT_EQ(pair.a.take_completions().at(0).status, IBV_WC_RETRY_EXC_ERR);
}

TEST(Roce, MoreReadsThanTheResponderTakesAreInvalid) {
  RocePair pair;
  ibv_qp_attr values = RocePair::usual_attributes();
  values.max_dest_rd_atomic = 1;
  pair.b.qp.modify({.qp_state = IBV_QPS_RESET}, IBV_QP_STATE, {});
  pair.b.connect(pair.a, values);
  for (int count = 0; count < 2; ++count) pair.a.post(pair.b.request(read, 0, 8));
  pair.run();
  EXPECT_EQ(pair.a.take_completions().at(1).status, IBV_WC_REM_INV_REQ_ERR);
}

}  // namespace
}  // namespace urnic::roce
