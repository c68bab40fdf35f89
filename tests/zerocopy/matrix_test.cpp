// Operation x mode x registration x size: the right bytes, untouched guards, one completion each,
// and no registration left.
#include <sys/mman.h>

#include <algorithm>
#include <list>

#include "ranks.hpp"

namespace urnic::zerocopy::test {
namespace {

enum class Kind {
  get,
  put,
  get_loan,
  put_loan,
  send,
  call,
  call_posted,
  broadcast,
  broadcast_posted,
  share
};
enum class Memory { plain, now, now_released, demand, demand_released, cached, pooled, never };

constexpr std::array all_memory{
    Memory::plain,           Memory::now,    Memory::now_released, Memory::demand,
    Memory::demand_released, Memory::cached, Memory::pooled,       Memory::never};
constexpr size_t eager_bytes = 8192;
constexpr size_t chunk_bytes = 64 << 10;
constexpr size_t guard_bytes = 64;
constexpr Handler<> provided{1};
constexpr Handler<> posted{2};

// Sizes around the inline limit, the eager limit, a chunk, and the longest WQE.
constexpr std::array<size_t, 11> small_sizes{0,    1,    83,    84,    85,   8191,
                                             8192, 8193, 65535, 65536, 65537};
constexpr std::array<size_t, 3> large_sizes{(2 << 20) - 1, 2 << 20, (2 << 20) + 1};

// A slice between two guards, all in one region.
class Guarded {
 public:
  Guarded(Node& node, Memory type, size_t size) : node_(node) {
    const size_t whole = size + 2 * guard_bytes;
    const auto region = [&](Registration registration, Retention retention) {
      return node.region(all_, {registration, retention});
    };
    if (type != Memory::pooled) storage_.reset(static_cast<std::byte*>(std::malloc(whole)));
    all_ = std::span(storage_.get(), storage_ ? whole : 0);
    switch (type) {
      case Memory::plain: break;
      case Memory::now: region_ = region(Registration::now, Retention::keep); break;
      case Memory::now_released: region_ = region(Registration::now, Retention::release); break;
      case Memory::demand: region_ = region(Registration::on_demand, Retention::keep); break;
      case Memory::demand_released:
        region_ = region(Registration::on_demand, Retention::release);
        break;
      case Memory::cached: region_ = region(Registration::on_demand, Retention::cache); break;
      case Memory::pooled: region_ = node.allocate(whole); break;
      case Memory::never: region_ = region(Registration::never, Retention::keep); break;
    }
    if (type != Memory::plain) all_ = region_;
    std::memset(all_.bytes().data(), filler, whole);
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() {
    region_ = {};
    node_.invalidate(all_);
  }

  Slice slice() const { return all_.slice(guard_bytes, all_.size() - 2 * guard_bytes); }
  const Region& region() const { return region_; }
  bool has_guards() const {
    return is_filler(all_.slice(0, guard_bytes)) &&
           is_filler(all_.slice(all_.size() - guard_bytes, guard_bytes));
  }
  static bool is_filler(Slice part) {
    const auto bytes = part.as<unsigned char>();
    return bytes.empty() || (bytes[0] == filler &&
                             std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
  }

 private:
  static constexpr unsigned char filler = 0xa5;

  Node& node_;
  std::unique_ptr<std::byte, decltype(&std::free)> storage_{nullptr, std::free};
  Slice all_;
  Region region_;
};

struct Case {
  bool owner_is_source() const { return kind == Kind::get || kind == Kind::get_loan; }
  bool is_one_sided() const { return kind <= Kind::put_loan; }
  bool uses_loan() const { return kind == Kind::get_loan || kind == Kind::put_loan; }
  bool uses_library_memory() const { return kind == Kind::call || kind == Kind::broadcast; }
  Memory owner() const { return owner_is_source() ? source : destination; }

  Status expected() const {
    const bool is_copied = size <= (is_one_sided() || kind == Kind::share ? 0 : eager_bytes);
    const bool is_local =
        source == Memory::never || (destination == Memory::never && !uses_library_memory());
    return mode == Mode::network && is_local && !is_copied ? Status::unregistered : Status::ok;
  }

  bool reverses() const {
    if (mode != Mode::network) return mode == Mode::host && !owner_is_source();
    return owner() != Memory::now && owner() != Memory::pooled &&
           (owner() != Memory::now_released || !uses_loan());
  }

  Mode mode;
  Kind kind;
  Memory source;
  Memory destination;
  size_t size;
};

// Rank 0 has the source, and rank 1 the destination.
class MatrixRank {
 public:
  explicit MatrixRank(Node& node) : node_(node), is_source_(node.rank() == 0) {
    const auto run = [this](const Call<>& call) {
      ++handled_;
      EXPECT_EQ(call.buffers.at(0).size(), case_.size);
      EXPECT_TRUE(holds_pattern(call.buffers.at(0), seed_));
    };
    node.handle(provided, run);
    node.handle(
        posted, [this](Offer<> offer) { track(offer.post({slice_})); }, run);
  }

  void run(const Case& one) {
    SCOPED_TRACE(testing::Message()
                 << "mode " << int(one.mode) << ", kind " << int(one.kind) << ", memory "
                 << int(one.source) << " to " << int(one.destination) << ", size " << one.size);
    case_ = one;
    ++seed_;
    handled_ = 0;
    {
      const Memory type = is_source_ ? one.source : one.destination;
      const Guarded memory(node_, type, one.size);
      slice_ = memory.slice();
      if (is_source_) std::ranges::copy(pattern(one.size, seed_), slice_.bytes().data());
      node_.barrier().value();
      one.is_one_sided() ? start_one_sided(memory) : start_two_sided();
      node_.quiescence().value();
      check_completions();
      check_memory(memory, type);
    }
    EXPECT_EQ(node_.usage().registrations, 0U);
  }

 private:
  struct Tracked {
    std::function<void()> cancel;
    int completions = 0;
  };

  template <typename Outcome>
  void track(const Pending<Outcome>& pending, bool may_succeed = false) {
    EXPECT_FALSE(pending.done());
    Tracked& tracked = tracked_.emplace_back(Tracked{[pending] {
      pending.cancel();
      static_cast<void>(pending.wait());
    }});
    pending.then([this, &tracked, may_succeed](const Outcome& outcome) {
      ++tracked.completions;
      // The receive stays pending if the message could not be sent.
      const bool is_never_sent =
          case_.kind == Kind::send && case_.source == Memory::never && !is_source_;
      const bool fails = case_.expected() != Status::ok;
      if (!may_succeed || !outcome) {
        EXPECT_EQ(outcome.status, fails && is_never_sent ? Status::cancelled : case_.expected());
      }
      EXPECT_EQ(outcome.bytes, outcome ? case_.size : 0);
      if constexpr (std::is_same_v<Outcome, Transferred>) {
        EXPECT_TRUE(fails || (outcome.mode == case_.mode && outcome.reversed == case_.reverses()));
      }
    });
  }

  void start_one_sided(const Guarded& memory) {
    RemoteSlice remote;
    if (is_source_ != case_.owner_is_source()) {
      node_.receive({}, bytes_of(remote)).value();
      return track(is_source_ ? node_.put(remote, slice_) : node_.get(remote, slice_));
    }
    if (case_.uses_loan()) {
      const Rank borrower = seed_ % 2 == 0 ? any_rank : 1 - node_.rank();
      const Loan loan = is_source_ ? node_.lend_source(slice_, borrower)
                                   : node_.lend_destination(slice_, borrower);
      track(loan.used);
      remote = loan.remote;
    } else {
      remote = memory.region().remote().slice(guard_bytes, case_.size);
    }
    node_.send(1 - node_.rank(), 0, bytes_of(remote)).value();
  }

  void start_two_sided() {
    const Handler<> handler = case_.uses_library_memory() ? provided : posted;
    if (case_.kind == Kind::share) return track(node_.share(0, slice_));
    if (case_.kind == Kind::send) {
      return is_source_ ? track(node_.send(1, 0, slice_)) : track(node_.receive({}, slice_));
    }
    if (!is_source_) return;
    if (case_.kind == Kind::call || case_.kind == Kind::call_posted) {
      const Calling calling = node_.call(1, handler, {}, {slice_});
      track(calling.buffers.at(0));
      track(calling.landed);
    } else {
      const Broadcasting broadcast = node_.broadcast(handler, {}, {slice_});
      track(broadcast.source_free, true);
      track(broadcast.everyone);
    }
  }

  void check_completions() {
    for (const Tracked& tracked : tracked_) {
      EXPECT_TRUE(tracked.completions == 1 || case_.expected() != Status::ok);
      tracked.cancel();
    }
    node_.progress();
    for (const Tracked& tracked : tracked_) EXPECT_EQ(tracked.completions, 1);
    tracked_.clear();
    const bool has_handler = case_.kind > Kind::send && case_.kind != Kind::share && !is_source_;
    EXPECT_EQ(handled_, has_handler && case_.expected() == Status::ok ? 1 : 0);
  }

  void check_memory(const Guarded& memory, Memory type) {
    EXPECT_TRUE(memory.has_guards());
    const bool is_untouched =
        !is_source_ && (case_.expected() != Status::ok || case_.uses_library_memory());
    EXPECT_TRUE(is_untouched ? Guarded::is_filler(slice_) : holds_pattern(slice_, seed_));
    const bool is_lazy = type == Memory::demand || type == Memory::cached;
    if (type == Memory::demand_released || (is_lazy && case_.mode != Mode::network)) {
      EXPECT_FALSE(memory.region().is_registered());
    }
  }

  Node& node_;
  bool is_source_;
  Case case_{};
  Slice slice_;
  size_t seed_ = 0;
  int handled_ = 0;
  std::list<Tracked> tracked_;
};

// Outside a soak, each type of memory is paired with itself and one other, and only one type is
// tried with large sizes.
std::vector<Case> cases_for(Mode mode, Kind kind) {
  std::vector<Case> cases;
  for (size_t source = 0; source < all_memory.size(); ++source) {
    for (size_t shift = 0; shift < all_memory.size(); ++shift) {
      if (!is_soak() && shift != 0 && (shift != 3 || mode != Mode::network)) continue;
      Case one{mode, kind, all_memory[source], all_memory[(source + shift) % all_memory.size()]};
      if (one.is_one_sided() && !one.uses_loan() && one.owner() == Memory::plain) continue;
      std::vector<size_t> sizes(small_sizes.begin(), small_sizes.end());
      if (is_soak() || (one.source == Memory::now && shift == 0)) {
        sizes.insert(sizes.end(), large_sizes.begin(), large_sizes.end());
      }
      for (const size_t size : sizes) {
        one.size = size;
        cases.push_back(one);
      }
    }
  }
  return cases;
}

void run_matrix(Mode mode) {
  const Options options{
      .mode = mode, .eager_bytes = eager_bytes, .chunk_bytes = chunk_bytes, .pool_bytes = 9 << 18};
  on_ranks(2, options, [&](Node& node) {
    MatrixRank rank(node);
    for (int kind = 0; kind <= int(Kind::share); ++kind) {
      for (const Case& one : cases_for(mode, Kind(kind))) rank.run(one);
    }
  });
}

TEST(AloneMatrix, Process) { run_matrix(Mode::process); }
TEST(Matrix, Host) { run_matrix(Mode::host); }
TEST(Matrix, Network) { run_matrix(Mode::network); }

TEST(Huge, MoreThanTwoGibibytesInEachMode) {
  constexpr size_t size = (size_t{2} << 30) + 4099;
  // The tile's length divides no power of two, so that a misplaced segment is detected.
  constexpr size_t tile = 3'000'017;
  on_ranks(2, [&](Node& node) {
    const size_t mapped = size + guard_bytes;
    void* start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(start, MAP_FAILED);
    madvise(start, mapped, MADV_HUGEPAGE);
    const Slice all = std::span(static_cast<std::byte*>(start), mapped);
    const Slice guard = all.slice(size, guard_bytes);
    std::ranges::copy(pattern(guard_bytes, node.rank()), guard.bytes().data());
    const auto for_each_tile = [&](const std::function<void(Slice, size_t)>& visit) {
      for (size_t at = 0; at < size; at += tile)
        visit(all.slice(at, std::min(tile, size - at)), at / tile);
    };

    for (const Mode mode : possible_modes()) {
      node.force(1 - node.rank(), mode);
      if (node.rank() == 0) {
        for_each_tile([&](Slice part, size_t index) {
          std::memcpy(part.bytes().data(), pattern(tile, index + int(mode)).data(), part.size());
        });
        EXPECT_EQ(node.send(1, 0, all.slice(0, size)).value().bytes, size);
      } else {
        EXPECT_EQ(node.receive({}, all).value().bytes, size);
        for_each_tile(
            [&](Slice part, size_t index) { EXPECT_TRUE(holds_pattern(part, index + int(mode))); });
      }
      EXPECT_TRUE(holds_pattern(guard, node.rank()));
    }
    munmap(start, mapped);
  });
}

}  // namespace
}  // namespace urnic::zerocopy::test
