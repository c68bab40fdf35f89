// What keeps a program safe by construction: unwinding, scopes, dropped handles, ending regions.
#include <algorithm>
#include <thread>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

struct Unrelated {};

void throw_soon(Node& node) {
  node.probe({.tag = 99}).within(2ms).then([](const Result&) { throw Unrelated{}; });
}

bool is_zero(const Data& data) { return std::ranges::count(data, std::byte{}) == std::ssize(data); }

TEST(AloneSafety, CArraysAreBuffersAndAnyTagTakesAnyMessage) {
  Node node = Node::join();
  const int sent[3] = {1, 2, 3};  // NOLINT(modernize-avoid-c-arrays)
  int grid[2][2] = {};            // NOLINT(modernize-avoid-c-arrays)
  node.send(0, 5, sent).value();
  EXPECT_EQ(node.receive({}, grid).within(5ms).wait().status, Status::timed_out);
  const Received received = node.receive(any_tag(), grid).value();
  EXPECT_EQ(received.tag, 5U);
  EXPECT_EQ(received.bytes, sizeof sent);
  EXPECT_EQ(grid[1][0], 3);
}

TEST(Safety, UnwindingLeavesNoOperationOnTheBuffer) {
  const std::vector<std::function<void(Node&, Data&)>> waits{
      [](Node& node, Data& into) {
        node.receive({1, 7}, into).value();
      },
      [](Node& node, Data& into) {
        node.receive({1, 7}, into).then([](auto) {}).value();
      },
      [](Node& node, Data& into) {
        node.receive({1, 7}, strided(into)).value();
      },
      [](Node& node, Data& into) {
        when_all(node.receive({1, 7}, into), node.flush()).value();
      },
      [](Node& node, Data& into) {
        when_any(when_all(node.receive({1, 7}, into))).value();
      },
      [](Node& node, Data& into) {
        const auto named = node.receive({1, 7}, into);
        node.run_until([] { return false; });
      }};
  on_ranks(2, [&](Node& node) {
    for (size_t index = 0; index < 2 * waits.size(); ++index) {
      Data unwound(index % 2 == 0 ? 100 : 100'000);
      if (node.rank() == 0) {
        throw_soon(node);
        EXPECT_THROW(waits[index / 2](node, unwound), Unrelated);
      }
      node.barrier().value();
      Data fresh(unwound.size());
      if (node.rank() == 1) {
        node.send(0, 7, pattern(fresh.size(), index)).value();
        continue;
      }
      node.receive({1, 7}, fresh).within(10s).value();
      EXPECT_TRUE(holds_pattern(fresh, index) && is_zero(unwound)) << index;
    }
  });
}

TEST(Safety, UnwindingTakesBackASendAndALoan) {
  on_ranks(2, [](Node& node) {
    Data memory(100'000);
    RemoteSlice remote;
    node.reach(1 - node.rank()).value();
    const auto lend_and_send = [&] {
      const Loan loan = node.lend_destination(memory, 1);
      remote = loan.remote;
      throw_soon(node);
      node.send(1, 7, memory).value();
    };
    if (node.rank() == 0) {
      EXPECT_THROW(lend_and_send(), Unrelated);
    }
    remote = from_rank(node, 0, remote);
    if (node.rank() == 1) {
      EXPECT_EQ(node.probe({0, 7}).within(0s).wait().status, Status::timed_out);
      EXPECT_EQ(node.put(remote, pattern(100, 1)).wait().status, Status::stale);
    }
    node.barrier().value();
    EXPECT_TRUE(is_zero(memory));
  });
}

TEST(AloneSafety, AnOperationThatIsStillWantedSurvivesAnException) {
  Node node = Node::join();
  const auto kept = node.receive({.tag = 1}, {});
  Status called_back = Status::invalid;
  struct SendsWhenDestroyed {
    ~SendsWhenDestroyed() { node.send(0, 2, pattern(20'000, 0)); }
    Node& node;
  };
  Data buffer(20'000);
  const auto wait = [&] {
    const SendsWhenDestroyed guard{node};
    const auto with_callback = node.receive({.tag = 2}, buffer).then([&](const Result& result) {
      called_back = result.status;
    });
    throw_soon(node);
    kept.value();
  };
  EXPECT_THROW(wait(), Unrelated);
  node.send(0, 1, {});
  EXPECT_TRUE(kept.wait());
  node.quiescence().value();
  EXPECT_EQ(called_back, Status::ok);
}

TEST(AloneSafety, TheHandlerOfAnAbandonedPostingDoesNotRun) {
  Node node = Node::join();
  std::optional<Offer<>> held;
  node.handle(
      Handler<>{1}, [&](Offer<> offer) { held = std::move(offer); }, [](auto) { ADD_FAILURE(); });
  for (const size_t size : {10, 100'000}) {
    node.call(0, Handler<>{1}, {}, {pattern(size, 0)});
    node.run_until([&] { return held.has_value(); });
    Data buffer(size);
    Scope().add(std::exchange(held, std::nullopt)->post({buffer}));
    node.quiescence().value();
  }
}

TEST(AloneSafety, AScopeCancelsAndWaitsForWhatWasAdded) {
  Node node = Node::join();
  Data buffer(100'000);
  std::vector<Status> seen;
  const auto note = [&](const Result& result) { seen.push_back(result.status); };
  const auto outside = node.receive({.tag = 3}, {});
  {
    Scope scope;
    scope.add(node.flush()).then(note);
    scope.add(node.send(0, 1, buffer)).then(note);
    scope.add(node.lend_source(buffer, 0)).used.then(note);
    scope.add(node.receive({.tag = 2}, buffer)).then([&](const Result& result) {
      note(result);
      scope.add(node.receive({.tag = 2}, buffer)).then(note);
      throw Unrelated{};
    });
  }
  EXPECT_EQ(seen, (std::vector{Status::ok, Status::cancelled, Status::cancelled, Status::cancelled,
                               Status::cancelled}));
  EXPECT_THROW(node.progress(), Unrelated);
  node.send(0, 3, {});
  EXPECT_TRUE(outside.wait());
  EXPECT_EQ(node.probe(any_tag()).within(1ms).wait().status, Status::timed_out);
}

TEST(AloneSafety, JoiningAScopeCountsEveryOperation) {
  Node node = Node::join();
  Scope scope;
  EXPECT_TRUE(scope.join().wait());
  int number = 0;
  for (int round = 0; round < 100; ++round) {
    scope.add(node.send(0, 0, bytes_of(round)));
    scope.add(node.receive({}, bytes_of(number))).value();
  }
  EXPECT_EQ(scope.join().value().bytes, 200 * sizeof number);
  scope.add(node.probe({})).cancel();
  EXPECT_EQ(scope.join().wait().status, Status::cancelled);
}

Task throw_after(Pending<Result> first) {
  const Result result = co_await first;
  if (result) throw Unrelated{};
}

TEST(AloneSafety, TheExceptionOfATaskThatNobodyAwaitsLeavesThroughAWait) {
  Node node = Node::join();
  throw_after(node.flush());
  EXPECT_THROW(node.barrier().value(), Unrelated);
  const auto done = node.flush();
  done.value();
  throw_after(done);
  EXPECT_THROW(node.progress(), Unrelated);
  EXPECT_THROW(node.run(throw_after(node.flush())), Unrelated);
  EXPECT_NO_THROW(node.progress());

  throw_after(done);
  testing::internal::CaptureStderr();
  node.close();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("no wait was left"), std::string::npos);
}

TEST(AloneSafety, AProgramThatNeverWaitsKeepsFewCompletions) {
  Node node = Node::join();
  int callbacks = 0;
  const auto kept = node.flush();
  node.flush().then([&](const Result&) { ++callbacks; });
  for (int count = 0; count < 20'000; ++count) node.flush();
  EXPECT_LE(node.progress(), 2048U);
  EXPECT_TRUE(kept.done() && callbacks == 1);
}

TEST(Safety, ARegionThatEndsUnderAccessesFailsOnlyThose) {
  for (const Mode mode : possible_modes()) {
    on_ranks(2, {.mode = mode}, [](Node& node) {
      Data memory = pattern_copy(60'000, 3);
      for (int round = 0; round < 20; ++round) {
        Region region = node.region(memory);
        const RemoteSlice remote = from_rank(node, 0, region.remote());
        if (node.rank() == 0) {
          node.receive({1, 1}, {}).value();
          pause(node, round * 20us);
          region = {};
        }
        for (bool is_first = true, is_alive = node.rank() == 1; is_alive; is_first = false) {
          const auto access = [&](size_t offset) {
            const RemoteSlice there = remote.slice(offset, 20'000);
            const Slice here = region.slice(offset, 20'000);
            return round % 2 == 0 ? node.get(there, here) : node.put(there, here);
          };
          for (const auto& pending : {access(0), access(20'000), access(40'000)}) {
            const Status status = pending.wait().status;
            ASSERT_TRUE(status == Status::ok || status == Status::stale) << describe(status);
            is_alive = status == Status::ok;
          }
          if (is_first) node.send(0, 1, {}).value();
        }
      }
    });
  }
}

TEST(AloneCombining, WhenAllGivesTheSumOrTheFirstFailure) {
  Node node = Node::join();
  std::array<int, 3> numbers{};
  std::vector<Pending<Received>> receives;
  receives.reserve(numbers.size());
  for (int& number : numbers) receives.push_back(node.receive({}, bytes_of(number)));
  const auto all = when_all(receives, node.flush());
  for (int number = 1; number <= 3; ++number) {
    EXPECT_FALSE(all.done());
    node.send(0, 0, bytes_of(number)).value();
  }
  EXPECT_EQ(all.value().bytes, sizeof numbers);
  EXPECT_TRUE(receives.back().done() && numbers == (std::array{1, 2, 3}));

  const auto endless = node.probe({});
  EXPECT_EQ(when_all(receives, endless).within(1ms).wait().status, Status::timed_out);
  EXPECT_EQ(endless.wait().status, Status::timed_out);
  receives.clear();
  EXPECT_TRUE(when_all(receives).within(1s).wait());
  EXPECT_EQ(status_thrown_by([&] { when_any(receives).value(); }), Status::invalid);
  Node other = Node::join();
  EXPECT_EQ(status_thrown_by([&] { when_all(node.flush(), other.flush()).value(); }),
            Status::invalid);
}

TEST(AloneCombining, WhenAnyNamesTheFirstAndLeavesTheRest) {
  Node node = Node::join();
  const auto late = node.receive({.tag = 1}, {});
  EXPECT_EQ(when_any(late).within(1ms).wait().status, Status::timed_out);
  for (int round = 0; round < 3; ++round) {
    const auto early = node.receive({.tag = 2}, {});
    node.send(0, 2, {});
    EXPECT_EQ(when_any(late, early).value().index, 1U);
    EXPECT_TRUE(early.done() && !late.done());
    EXPECT_EQ(when_any(late, late, early).value().index, 2U);
  }
  EXPECT_TRUE(operation_of(late)->observers.empty());
  late.cancel();
  EXPECT_EQ(when_any(late).wait().status, Status::cancelled);
}

TEST(AloneCompletion, ATimedWaitEndsWithItsTimeOrAWake) {
  Node node = Node::join();
  const auto start = Clock::now();
  EXPECT_EQ(node.progress_for(5ms), 0U);
  EXPECT_GE(Clock::now() - start, 5ms);
  const auto timed = node.probe({}).within(2ms);
  EXPECT_EQ(node.progress_for(1h), 1U);
  const std::jthread waker([&] {
    std::this_thread::sleep_for(10ms);
    node.wake();
  });
  EXPECT_EQ(node.progress_for(1h), 0U);
}

}  // namespace
}  // namespace urnic::zerocopy::test
