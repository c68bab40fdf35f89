// Which packets the transmitter delays to save system calls, and for how long.

#include "adapter/transport/roce/roce_pair.hpp"

namespace urnic::roce {
namespace {

using enum Operation;
using Sizes = std::vector<size_t>;

ibv_qp_attr deep_reads() {
  ibv_qp_attr values = RocePair::usual_attributes();
  values.max_rd_atomic = values.max_dest_rd_atomic = 64;
  return values;
}

class Batching : public testing::Test {
 protected:
  // Posts as a program does that has been polling.
  void post_writes(RocePair::Side& from, const RocePair::Side& to, int count) {
    for (; count > 0; --count) {
      from.post(to.request(write, 0, 8));
      pair.scheduler.run_tasks();
      from.transmitter.flush_lazily();
    }
  }

  Sizes take_batches() { return std::exchange(pair.batch_sizes, {}); }

  Sizes burst_then_pause(Duration pause) {
    take_batches();
    post_writes(pair.a, pair.b, 5);
    pair.now += pause;
    pair.a.transmitter.flush();
    Sizes batches = take_batches();
    pair.run();
    EXPECT_EQ(pair.a.take_completions().size(), 5);
    return batches;
  }

  // B writes, and A answers with a WRITE that has just arrived.
  void start_ping_pong() {
    pair.b.transmitter.expect_quick_replies(true);
    post_writes(pair.b, pair.a, 1);
    pair.run();
    post_writes(pair.a, pair.b, 1);
    take_batches();
    pair.run(2us);
  }

  RocePair pair;
};

TEST_F(Batching, TwoPostsGoAtOnceAndTheRestOfABurstTogether) {
  EXPECT_EQ(burst_then_pause(1us), (Sizes{1, 1, 3}));
  EXPECT_EQ(burst_then_pause(1us), (Sizes{1, 1, 3}));
}

TEST_F(Batching, ABurstThatIsFlushedLateBacksBatchingOff) {
  EXPECT_EQ(burst_then_pause(1ms), (Sizes{1, 1, 3}));
  EXPECT_EQ(burst_then_pause(1us), (Sizes{1, 1, 1, 1, 1}));
  EXPECT_EQ(burst_then_pause(1us), (Sizes{1, 1, 3}));
}

TEST_F(Batching, ASlowBurstDoesNotWaitForItsEnd) {
  post_writes(pair.a, pair.b, 3);
  pair.now += 25us;
  post_writes(pair.a, pair.b, 1);
  EXPECT_EQ(take_batches(), (Sizes{1, 1, 2}));
}

TEST_F(Batching, TheBurstAfterALongOneIsGatheredFromItsFirstPost) {
  post_writes(pair.a, pair.b, 10);
  pair.run();
  pair.a.take_completions();
  EXPECT_EQ(burst_then_pause(1us), Sizes{5});
  EXPECT_EQ(burst_then_pause(1us), (Sizes{1, 1, 3}));
}

TEST_F(Batching, ReadsAndTheirResponsesAreGatheredToo) {
  RocePair deep(deep_reads());
  for (int count = 0; count < 7; ++count) {
    deep.a.post(deep.b.request(read, 0, 8));
    deep.scheduler.run_tasks();
    deep.a.transmitter.flush_lazily();
  }
  deep.run();
  EXPECT_EQ(deep.batch_sizes, (Sizes{1, 1, 5, 7}));
}

TEST_F(Batching, AStreamOfLongerRequestsFillsItsBatches) {
  for (const Operation operation : {write, read}) {
    RocePair deep(deep_reads());
    std::ranges::generate(deep.a.memory, [next = 0U]() mutable { return std::byte(++next % 251); });
    deep.a.post(deep.b.request(operation, 0, 1024));
    deep.a.post(deep.b.request(operation, 7168, 1024), 7168);
    deep.run();
    deep.batch_sizes.clear();
    for (uint64_t offset = 0; offset < 8192; offset += 1024)
      deep.a.post(deep.b.request(operation, offset, 1024), offset);
    deep.run();
    // The first of a stream is not split.
    EXPECT_GE(std::ranges::max(deep.batch_sizes), 28);
    EXPECT_EQ(deep.a.take_completions().size(), 10);
    EXPECT_TRUE(
        std::ranges::equal(Bytes(deep.a.memory).first(8192), Bytes(deep.b.memory).first(8192)));
  }
}

TEST_F(Batching, AWriteOfAStreamThatLeavesItsRegionWritesNothing) {
  std::ranges::fill(pair.a.memory, std::byte{1});
  const uint64_t last = pair.b.memory.size() - 1024;
  pair.a.post(pair.b.request(write, 0, 1024));
  pair.a.post(pair.b.request(write, last, 1024));
  pair.run();
  std::ranges::fill(pair.b.memory, std::byte{0});
  pair.a.post(pair.b.request(write, 0, 1024));
  pair.a.post(pair.b.request(write, last + 1, 1024));
  pair.run();
  EXPECT_EQ(pair.a.take_completions().at(3).status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(pair.b.memory.at(last + 1), std::byte{0});
}

TEST_F(Batching, NoBatchHasMoreThan63Packets) {
  pair.a.post(pair.b.request(write, 0, 200 * 256));
  pair.run();
  EXPECT_EQ(std::ranges::max(take_batches()), 63);
}

TEST_F(Batching, ACallThatPostsNothingEndsABurst) {
  post_writes(pair.a, pair.b, 4);
  pair.a.transmitter.flush_lazily();
  EXPECT_EQ(take_batches(), (Sizes{1, 1, 2}));
}

TEST_F(Batching, AnAckGoesJustBeforeTheNextWriteOfAPingPong) {
  start_ping_pong();
  EXPECT_EQ(take_batches(), Sizes{});
  EXPECT_FALSE(pair.b.transmitter.take_write_is_due());
  post_writes(pair.b, pair.a, 1);
  EXPECT_EQ(take_batches(), (Sizes{1, 1}));
  EXPECT_EQ(pair.log.at(pair.log.size() - 2).opcode->name, "Acknowledge");
  EXPECT_TRUE(pair.b.transmitter.take_write_is_due());
  pair.run(2us);
  EXPECT_EQ(pair.a.take_completions().size(), 1);
}

TEST_F(Batching, AnAckDoesNotOvertakeTheResponseToAnEarlierRequest) {
  pair.b.transmitter.expect_quick_replies(true);
  post_writes(pair.b, pair.a, 1);
  pair.run();
  pair.log.clear();
  pair.a.post(pair.b.request(read, 0, 8));
  pair.a.post(pair.b.request(write, 0, 8));
  pair.run();
  std::vector<protocol::Role> roles;
  for (const protocol::Packet& packet : pair.log) roles.push_back(packet.opcode->role);
  using enum protocol::Role;
  EXPECT_EQ(roles, (std::vector{request, request, read_response, acknowledge}));
}

TEST_F(Batching, AStreamAfterAPingPongAwaitsNoAnswer) {
  start_ping_pong();
  post_writes(pair.b, pair.a, 1);
  EXPECT_TRUE(pair.b.transmitter.take_write_is_due());
  post_writes(pair.b, pair.a, 1);
  EXPECT_FALSE(pair.b.transmitter.take_write_is_due());
}

TEST_F(Batching, AnAckGoesAloneSoonIfNoReplyComes) {
  start_ping_pong();
  EXPECT_EQ(pair.a.take_completions().size(), 0);
  pair.run(40us);
  EXPECT_EQ(pair.a.take_completions().size(), 1);
}

TEST_F(Batching, AWriteToAPeerThatNeverPostsIsAcknowledgedAtOnce) {
  pair.b.transmitter.expect_quick_replies(true);
  post_writes(pair.a, pair.b, 1);
  pair.run(3us);
  EXPECT_EQ(pair.a.take_completions().size(), 1);
}

}  // namespace
}  // namespace urnic::roce
