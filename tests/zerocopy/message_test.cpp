// Tagged messages and calls.
#include <numeric>
#include <thread>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

constexpr size_t long_bytes = 50'000;

struct Numbered {
  int number;
};
constexpr Handler<Numbered> numbered{7};

TEST(Tagged, MessagesMatchInTheOrderOfSendingWhateverTheirSize) {
  on_ranks(2, {.eager_bytes = 20'000, .window_bytes = 30'000}, [](Node& node) {
    // The sizes lie around the eager limit and the capacity of one receive buffer.
    const std::array<size_t, 7> sizes{long_bytes, 0, 8239, 8240, 8241, 20'000, 20'001};
    Data buffer(long_bytes);
    for (Tag tag = 0; tag < 100; ++tag) {
      const size_t size = sizes[tag % sizes.size()];
      if (node.rank() == 0) {
        node.send(1, tag, pattern(size, tag));
        continue;
      }
      const Received received = node.receive({.mask = 0}, buffer).value();
      EXPECT_EQ(received.tag, tag);
      EXPECT_EQ(received.bytes, size);
      EXPECT_TRUE(holds_pattern(Slice(buffer).slice(0, size), tag));
    }
  });
}

// The receiver is asleep at first, so the credits run out and the messages are bundled.
TEST(Tagged, ABurstOfShortMessagesArrivesWholeAndInOrder) {
  on_ranks(2, [](Node& node) {
    constexpr size_t messages = 3000;
    const auto size_of = [](size_t number) {
      return number % 97 == 0 ? 240 + number % 20 : number % 60;
    };
    node.barrier().value();
    Scope sends;
    Data buffer(300);
    if (node.rank() == 1) std::this_thread::sleep_for(2ms);
    for (size_t number = 0; number < messages; ++number) {
      if (node.rank() == 0) {
        sends.add(node.send(1, number, pattern(size_of(number), number)));
        continue;
      }
      const Received got = node.receive(any_tag(), buffer).value();
      ASSERT_TRUE(got.tag == number && got.bytes == size_of(number));
      ASSERT_TRUE(holds_pattern(Slice(buffer).slice(0, got.bytes), number));
    }
    sends.join().value();
  });
}

TEST(Tagged, MasksAndSourcesSelectAndProbesLeaveTheMessage) {
  on_ranks(4, [](Node& node) {
    const Rank rank = node.rank();
    if (rank != 0) {
      for (const Tag tag : {0x11, 0x21, 0x22}) node.send(0, tag, bytes_of(rank)).value();
      return;
    }
    Rank sender = 0;
    const Received probed = node.probe({.from = 2, .tag = 0x22}).value();
    EXPECT_EQ(probed.size, sizeof sender);
    EXPECT_EQ(node.receive({2, 0x20, 0xf0}, bytes_of(sender)).value().tag, 0x21U);
    EXPECT_EQ(node.receive({2, 0x02, 0x0f}, bytes_of(sender)).value().tag, 0x22U);
    for (int left = 7; left > 0; --left) {
      const Received any = node.receive({.mask = 0}, bytes_of(sender)).value();
      EXPECT_EQ(any.peer, sender);
    }
    EXPECT_EQ(node.probe({.mask = 0}).within(0s).wait().status, Status::timed_out);
  });
}

TEST(Tagged, ReceivesMatchInTheOrderOfPosting) {
  on_ranks(2, [](Node& node) {
    std::array<int, 3> values{};
    for (int& value : values) {
      if (node.rank() == 1) node.receive({}, bytes_of(value));
    }
    node.barrier().value();
    for (int value = 1; value <= 3 && node.rank() == 0; ++value) {
      node.send(1, 0, bytes_of(value)).value();
    }
    node.quiescence().value();
    EXPECT_TRUE(node.rank() == 0 || values == (std::array{1, 2, 3}));
  });
}

TEST(Tagged, ADestinationThatIsTooSmallIsLeftUntouched) {
  on_ranks(2, [](Node& node) {
    for (const size_t size : {size_t{100}, long_bytes}) {
      if (node.rank() == 0) {
        EXPECT_EQ(node.send(1, 0, pattern(size, 1)).wait().status,
                  size == long_bytes ? Status::too_small : Status::ok);
        continue;
      }
      Data buffer = pattern_copy(size, 2);
      const Received received = node.receive({}, Slice(buffer).slice(0, size - 1)).wait();
      EXPECT_EQ(received.status, Status::too_small);
      EXPECT_EQ(received.size, size);
      EXPECT_TRUE(holds_pattern(buffer, 2));
    }
  });
}

TEST(Tagged, ACancelledSendIsNeverReceived) {
  on_ranks(2, {.window_bytes = 1, .queue_limit = 2}, [](Node& node) {
    if (node.rank() == 0) {
      node.reach(1).value();
      const auto announced = node.send(1, 1, pattern(long_bytes, 0));
      const auto queued = node.send(1, 2, pattern(10, 0));
      const auto kept = node.send(1, 3, pattern(10, 0));
      EXPECT_EQ(node.send(1, 4, pattern(10, 0)).wait().status, Status::overloaded);
      queued.cancel();
      EXPECT_EQ(queued.wait().status, Status::cancelled);
      EXPECT_EQ(announced.within(5ms).wait().status, Status::timed_out);
      kept.value();
    }
    node.barrier().value();
    Data buffer(long_bytes);
    EXPECT_TRUE(node.rank() == 0 || node.receive({.mask = 0}, buffer).value().tag == 3);
  });
}

TEST(Calls, AnyNumberOfBuffersLandBeforeTheHandlerRuns) {
  on_ranks(2, [](Node& node) {
    const auto size_of = [](size_t index) { return index % 500 == 1 ? long_bytes : index % 13; };
    std::vector<Call<Numbered>> kept;
    node.handle(numbered, [&](Call<Numbered> call) { kept.push_back(std::move(call)); });
    const std::array counts{0, 1, 3, int{max_buffers}};
    for (const int count : counts) {
      std::vector<ConstSlice> buffers(count);
      for (int index = 0; index < count; ++index) buffers[index] = pattern(size_of(index), index);
      if (node.rank() == 1) continue;
      const Calling calling = node.call(1, numbered, {count}, buffers);
      calling.landed.value();
      for (int index = 0; index < count; ++index) {
        ASSERT_EQ(calling.buffers.at(index).value().bytes, size_of(index));
      }
    }
    node.quiescence().value();
    ASSERT_EQ(kept.size(), node.rank() == 1 ? counts.size() : 0);
    for (const Call<Numbered>& call : kept) {
      ASSERT_EQ(std::ssize(call.buffers), call.arguments.number);
      for (size_t index = 0; index < call.buffers.size(); ++index) {
        ASSERT_TRUE(call.buffers[index].size() == size_of(index) &&
                    holds_pattern(call.buffers[index], index));
      }
    }
    const std::vector<ConstSlice> too_many(max_buffers + 1);
    EXPECT_EQ(status_thrown_by([&] { node.call(0, numbered, {}, too_many); }), Status::invalid);
  });
}

TEST(Calls, TheReceiverPostsLaterOrRefuses) {
  on_ranks(2, [](Node& node) {
    std::vector<Offer<Numbered>> offers;
    std::vector<int> handled;
    node.handle(
        numbered, [&](Offer<Numbered> offer) { offers.push_back(std::move(offer)); },
        [&](const Call<Numbered>& call) { handled.push_back(call.arguments.number); });
    const std::array expected{Status::ok, Status::refused, Status::too_small, Status::timed_out,
                              Status::refused};
    if (node.rank() == 0) {
      std::vector<Calling> calls;
      calls.reserve(expected.size());
      for (int number = 0; number < std::ssize(expected); ++number) {
        calls.push_back(node.call(1, numbered, {number}, {pattern(9, 1), pattern(long_bytes, 2)}));
      }
      node.receive({}, {}).value();
      static_cast<void>(calls[3].buffers[1].within(0s).wait());
      EXPECT_FALSE(calls[0].buffers[1].done());
      node.send(1, 0, {}).value();
      for (size_t index = 0; index < expected.size(); ++index) {
        EXPECT_EQ(calls[index].buffers[0].wait().status, Status::ok);
        EXPECT_EQ(calls[index].buffers[1].wait().status, expected[index]);
        EXPECT_EQ(calls[index].landed.wait().status, expected[index]);
      }
      return;
    }
    node.run_until([&] { return offers.size() == expected.size(); });
    node.send(0, 0, {}).value();
    node.receive({}, {}).value();
    Data small(9);
    Data large(long_bytes);
    EXPECT_EQ(offers[0].sizes, (std::vector<size_t>{9, long_bytes}));
    EXPECT_EQ(status_thrown_by([&] { offers[0].post({small}); }), Status::invalid);
    offers[1].refuse();
    EXPECT_EQ(offers[2].post({large, small}).wait().status, Status::too_small);
    EXPECT_EQ(offers[3].post({small, large}).wait().status, Status::cancelled);
    EXPECT_EQ(offers[0].post({small, large}).value().bytes, 9 + long_bytes);
    EXPECT_EQ(status_thrown_by([&] { offers[0].post({small, large}); }), Status::invalid);
    offers.clear();
    EXPECT_TRUE(holds_pattern(small, 1) && holds_pattern(large, 2));
    EXPECT_EQ(handled, std::vector{0});
  });
}

TEST(Calls, WhatCannotBeHandledFailsAtItsSender) {
  on_ranks(2, {.library_bytes = long_bytes}, [](Node& node) {
    node.handle(numbered, [](const Call<Numbered>&) { ADD_FAILURE(); });
    const Rank peer = 1 - node.rank();
    EXPECT_EQ(node.call(peer, Handler<>{99}).landed.wait().status, Status::no_handler);
    EXPECT_EQ(node.call(peer, Handler<double>{numbered.id}).landed.wait().status,
              Status::no_handler);
    EXPECT_EQ(node.call(peer, numbered, {}, {pattern(long_bytes + 1, 0)}).landed.wait().status,
              Status::no_memory);
    EXPECT_EQ(status_thrown_by([&] { node.handle(numbered, [](auto) {}); }), Status::invalid);
    EXPECT_EQ(status_thrown_by([&] { node.call(2, numbered); }), Status::invalid);
  });
}

TEST(Calls, EagerOnesRunInOrderAndPassUnreceivedMessages) {
  on_ranks(2, {.window_bytes = 2000}, [](Node& node) {
    std::vector<int> expected(200);
    std::iota(expected.begin(), expected.end(), 0);
    std::vector<int> handled;
    node.handle(numbered,
                [&](const Call<Numbered>& call) { handled.push_back(call.arguments.number); });
    const Rank peer = 1 - node.rank();
    for (const int number : expected) {
      node.send(peer, 0, {});
      node.call(peer, numbered, {number}, {pattern(number, 0)});
    }
    node.run_until([&] { return handled.size() == expected.size(); });
    EXPECT_EQ(handled, expected);
    for (size_t count = 0; count < expected.size(); ++count) node.receive({}, {}).value();
  });
}

}  // namespace
}  // namespace urnic::zerocopy::test
