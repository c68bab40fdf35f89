// Broadcasts, barriers and quiescence.
#include <algorithm>
#include <list>
#include <random>
#include <set>

#include "ranks.hpp"
#include "zerocopy/protocols/tree.hpp"

namespace urnic::zerocopy::test {
namespace {

constexpr size_t broadcast_bytes = 70'000;
const Options small_chunks{.chunk_bytes = 30'000, .local_fan_out = 2, .pool_bytes = 0};
constexpr Handler<> into_library{1};
constexpr Handler<> into_posted{2};

// Every third rank posts late.
void broadcast_from_every_root(Node& node) {
  std::vector<int> arrivals(node.size());
  const auto check = [&](const Call<>& call) {
    ++arrivals.at(call.from);
    EXPECT_TRUE(holds_pattern(call.buffers.at(0), call.from) &&
                holds_pattern(call.buffers.at(1), 1) &&
                holds_pattern(call.buffers.at(2), call.from + 2));
    // The children must have fetched by now, so overwriting the buffer must not affect them.
    std::memset(call.buffers[0].bytes().data(), 0, broadcast_bytes);
  };
  std::array<Data, 3> buffers{Data(broadcast_bytes), Data(10), Data(9000)};
  const auto post = [&](Offer<> offer) {
    const auto kept = std::make_shared<Offer<>>(std::move(offer));
    const auto decide = [&, kept](const Result&) {
      kept->post({buffers[0], buffers[1], buffers[2]});
    };
    (node.rank() + kept->from) % 3 == 0 ? void(node.probe({}).within(2ms).then(decide))
                                        : decide({});
  };
  node.handle(into_library, check);
  node.handle(into_posted, post, check);

  for (Rank root = 0; root < node.size(); ++root) {
    for (const Handler<> handler : {into_library, into_posted}) {
      if (root != node.rank()) continue;
      Data source = pattern_copy(broadcast_bytes, root);
      const Broadcasting broadcast =
          node.broadcast(handler, {}, {source, pattern(10, 1), pattern(9000, root + 2)});
      broadcast.source_free.value();
      std::memset(source.data(), 0, broadcast_bytes);
      EXPECT_EQ(broadcast.everyone.value().bytes, broadcast_bytes + 9010);
    }
    Data shared = pattern_copy(broadcast_bytes, node.rank());
    EXPECT_EQ(node.share(root, shared).value().bytes, broadcast_bytes);
    EXPECT_TRUE(holds_pattern(shared, root));
    EXPECT_EQ(arrivals[root], root == node.rank() ? 0 : 2);
  }
}

TEST(Broadcast, FromEveryRootAmongThreads) {
  for (const int ranks : {1, 2, 3, 6}) {
    if (ranks % processes() == 0) on_ranks(ranks, small_chunks, broadcast_from_every_root);
  }
}

TEST(JobBroadcast, FromEveryRoot) {
  on_ranks(processes(), small_chunks, broadcast_from_every_root);
}

TEST(Broadcast, TheSourceIsFreeBeforeEveryoneHasIt) {
  on_ranks(4, [](Node& node) {
    std::optional<Offer<>> offered;
    node.handle(
        into_posted, [&](Offer<> offer) { offered = std::move(offer); }, [](auto) {});
    if (node.rank() == 0) {
      const Broadcasting broadcast = node.broadcast(into_posted, {}, {pattern(100, 0)});
      broadcast.source_free.value();
      node.barrier().value();
      EXPECT_FALSE(broadcast.everyone.done());
      node.barrier().value();
      broadcast.everyone.value();
      return;
    }
    node.run_until([&] { return offered.has_value(); });
    node.barrier().value();
    node.barrier().value();
    Data buffer(100);
    offered->post({buffer}).value();
  });
}

// With two processes, rank 2 is the parent of rank 3.
TEST(Broadcast, OnlyTheRankThatRefusesMissesIt) {
  on_ranks(4, small_chunks, [](Node& node) {
    Data buffer(broadcast_bytes);
    int handled = 0;
    const auto post = [&](Offer<> offer) {
      node.rank() == 2 ? offer.refuse() : void(offer.post({buffer}));
    };
    node.handle(into_posted, post,
                [&](const Call<>& call) { handled += holds_pattern(call.buffers[0], 4); });
    for (const size_t size : {size_t{10}, broadcast_bytes}) {
      if (node.rank() != 0) continue;
      const Sent everyone = node.broadcast(into_posted, {}, {pattern(size, 4)}).everyone.wait();
      EXPECT_EQ(everyone.status, Status::refused);
      EXPECT_EQ(everyone.peer, 2);
    }
    node.quiescence().value();
    EXPECT_EQ(handled, node.rank() % 2 == 1 ? 2 : 0);

    const Result shared = node.share(0, Slice(buffer).slice(0, node.rank() == 2 ? 9 : 10)).wait();
    EXPECT_EQ(shared.status, node.rank() % 2 == 1 ? Status::ok : Status::too_small);
  });
}

TEST(Broadcast, ADeadlineCancelsItForRanksThatNeverPosted) {
  on_ranks(4, [](Node& node) {
    std::optional<Offer<>> offered;
    node.handle(
        into_posted, [&](Offer<> offer) { offered = std::move(offer); },
        [](auto) { ADD_FAILURE(); });
    if (node.rank() == 0) {
      const Broadcasting broadcast = node.broadcast(into_posted, {}, {pattern(broadcast_bytes, 0)});
      EXPECT_EQ(broadcast.everyone.within(20ms).wait().status, Status::timed_out);
      EXPECT_EQ(broadcast.source_free.wait().status, Status::timed_out);
    }
    node.barrier().value();
    Data buffer(broadcast_bytes);
    EXPECT_TRUE(!offered || offered->post({buffer}).wait().status == Status::timed_out);
  });
}

TEST(AloneBroadcast, TheTreeEntersEachHostAndEachProcessOnce) {
  std::mt19937 random(1);
  for (int size = 1; size <= 40; ++size) {
    std::vector<detail::RankInfo> infos(size);
    for (detail::RankInfo& info : infos) {
      info.process = random() % 12;
      info.host = info.process % 4;
    }
    const auto root = static_cast<Rank>(random() % size);
    const detail::Tree tree(infos, root, {size % 3 + 1, size % 2 + 1});
    std::multiset<uint64_t> ranks{uint64_t(root)};
    std::multiset<uint64_t> hosts{infos[root].host};
    std::multiset<uint64_t> entered{infos[root].process};
    for (Rank parent = 0; parent < size; ++parent) {
      for (const Rank child : tree.children(parent)) {
        EXPECT_TRUE(tree.is_above(root, child));
        ranks.insert(child);
        if (infos[child].host != infos[parent].host) hosts.insert(infos[child].host);
        if (infos[child].process != infos[parent].process) entered.insert(infos[child].process);
      }
    }
    for (Rank rank = 0; rank < size; ++rank) {
      EXPECT_TRUE(ranks.count(rank) == 1 && hosts.count(infos[rank].host) == 1 &&
                  entered.count(infos[rank].process) == 1);
    }
  }
}

TEST(Barrier, NobodyLeavesBeforeEverybodyHasCome) {
  on_ranks(6, [](Node& node) {
    uint64_t arrived = 0;
    const Region region = node.region(bytes_of(arrived));
    const RemoteSlice counter = from_rank(node, 0, region.remote());
    for (uint64_t round = 1; round <= 12; ++round) {
      if (round % 6 == uint64_t(node.rank())) pause(node, 2ms);
      node.fetch_add(counter, 1).value();
      node.barrier().value();
      EXPECT_GE(node.fetch_add(counter, 0).value().previous, round * 6);
    }
    // A cancelled barrier still counts as this rank's arrival.
    if (node.rank() == 0) node.barrier().cancel();
    EXPECT_TRUE(node.rank() == 0 || node.barrier().wait());
    node.barrier().value();
  });
}

// A seed alone decides what each step does, so every rank can count the steps that it must see.
class Cascade {
 public:
  explicit Cascade(Node& node) : node_(node) {
    const auto arrive = [this](const Call<Step>& call) { visit(call.arguments); };
    node.handle(plain, arrive);
    node.handle(
        late, [this](Offer<Step> offer) { post_later(std::move(offer)); }, arrive);
    post_receive();
    remotes_.resize(node.size(), table_.remote());
    for (Rank rank = 0; rank < node.size(); ++rank)
      remotes_[rank] = from_rank(node, rank, table_.remote());
  }

  void run(uint32_t seed) {
    const Step first{seed, 6};
    const Rank starter = Rank(seed % node_.size());
    visits_ = 0;
    node_.barrier().value();
    if (node_.rank() == starter) visit(first);
    node_.quiescence().value();
    EXPECT_EQ(visits_, expected_visits(starter, first)) << "seed " << seed;
    buffers_.clear();
  }

  void stop() {
    receiving_->cancel();
    static_cast<void>(receiving_->wait());
  }

 private:
  struct Step {
    uint32_t seed;
    uint32_t depth;
  };
  enum class Kind { call, long_call, late_call, message, after_get, after_atomic, broadcast };
  struct Hop {
    Kind kind;
    Rank to;
    Step step;
  };

  static constexpr Handler<Step> plain{1};
  static constexpr Handler<Step> late{2};
  static constexpr size_t bytes = 20'000;

  std::vector<Hop> hops_of(Step step) const {
    std::minstd_rand random(step.seed * 2654435761U);
    random.discard(2);
    std::vector<Hop> hops(step.depth == 0 ? 0 : 1 + random() % 3 / 2);
    for (Hop& hop : hops) {
      hop = {
          Kind(random() % 7), Rank(random() % node_.size()), {uint32_t(random()), step.depth - 1}};
      if (hop.kind == Kind::broadcast) hop.step.depth = std::min(hop.step.depth, 1U);
    }
    return hops;
  }

  int expected_visits(Rank at, Step step) const {
    int visits = at == node_.rank() ? 1 : 0;
    for (const Hop& hop : hops_of(step)) {
      for (Rank to = 0; to < node_.size(); ++to) {
        if (hop.kind == Kind::broadcast ? to != at : to == hop.to)
          visits += expected_visits(to, hop.step);
      }
    }
    return visits;
  }

  void visit(Step step) {
    ++visits_;
    for (const Hop& hop : hops_of(step)) send(hop);
  }

  void send(const Hop& hop) {
    const auto call = [this, hop](const Result&) { node_.call(hop.to, plain, hop.step); };
    switch (hop.kind) {
      case Kind::call: return call({});
      case Kind::long_call: return void(node_.call(hop.to, plain, hop.step, {pattern(bytes, 0)}));
      case Kind::late_call: return void(node_.call(hop.to, late, hop.step, {pattern(bytes, 0)}));
      case Kind::message:
        std::memcpy(buffers_.emplace_back(bytes).data(), &hop.step, sizeof hop.step);
        return void(node_.send(hop.to, 0, buffers_.back()));
      case Kind::after_get:
        return void(
            node_.get(remotes_[hop.to].slice(8, bytes), buffers_.emplace_back(bytes)).then(call));
      case Kind::after_atomic:
        return void(node_.fetch_add(remotes_[hop.to].slice(0, 8), 1).then(call));
      case Kind::broadcast: return void(node_.broadcast(plain, hop.step, {pattern(bytes, 0)}));
    }
  }

  void post_later(Offer<Step> offer) {
    const auto kept = std::make_shared<Offer<Step>>(std::move(offer));
    node_.probe({.tag = 1}).within(1ms).then([this, kept](const Result&) {
      kept->post({buffers_.emplace_back(bytes)});
    });
  }

  void post_receive() {
    receiving_ = node_.receive({}, receive_buffer_).then([this](const Received& received) {
      if (!received) return;
      const Step step = receive_buffer_.slice(0, sizeof(Step)).as<Step>()[0];
      post_receive();
      visit(step);
    });
  }

  Node& node_;
  Region table_ = node_.allocate(bytes + 8);
  Region receive_buffer_ = node_.allocate(bytes);
  std::vector<RemoteSlice> remotes_;
  std::optional<Pending<Received>> receiving_;
  std::list<Data> buffers_;
  int visits_ = 0;
};

void run_cascades(int ranks, Mode mode) {
  on_ranks(ranks, {.mode = mode, .window_bytes = 1000}, [](Node& node) {
    Cascade cascade(node);
    for (uint32_t seed = 1; seed <= (is_soak() ? 1000 : 30); ++seed) cascade.run(seed);
    cascade.stop();
  });
}

TEST(Quiescence, IsNeverEarlyAndNeverStuckOverSeededCascades) {
  run_cascades(6, Mode::automatic);
  run_cascades(processes() == 1 ? 1 : processes(), Mode::network);
}

TEST(JobQuiescence, IsNeverEarlyAndNeverStuckOverSeededCascades) {
  run_cascades(processes(), Mode::network);
}

}  // namespace
}  // namespace urnic::zerocopy::test
