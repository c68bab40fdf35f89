#include "ranks.hpp"

#include <thread>

namespace urnic::zerocopy::test {
namespace {

constexpr size_t pattern_seeds = 4093;
constexpr size_t max_pattern_bytes = 5 << 20;

}  // namespace

int processes() {
  const char* size = std::getenv("URNIC_SIZE");
  return size != nullptr ? std::atoi(size) : 1;
}

bool is_soak() { return std::getenv("URNIC_TEST_SOAK") != nullptr; }

void on_leaving_ranks(int ranks, const Options& options, const Body& body) {
  ASSERT_EQ(ranks % processes(), 0);
  std::vector<std::jthread> threads;
  for (Node& joined : Node::join_workers(ranks / processes(), options)) {
    threads.emplace_back([&body, node = std::move(joined)]() mutable {
      SCOPED_TRACE("rank " + std::to_string(node.rank()));
      try {
        body(node);
      } catch (const Error& error) {
        ADD_FAILURE() << error.what();
      }
      node.close();
    });
  }
}

void on_ranks(int ranks, const Options& options, const Body& body) {
  on_leaving_ranks(ranks, options, [&](Node& node) {
    body(node);
    node.quiescence().value();
    const Usage usage = node.usage();
    EXPECT_EQ(usage.registrations, 0U);
    EXPECT_EQ(usage.library_bytes, 0U);
    EXPECT_EQ(usage.window_bytes, 0U);
  });
}

std::vector<Mode> possible_modes() {
  if (processes() > 1) return {Mode::host, Mode::network};
  return {Mode::process, Mode::host, Mode::network};
}

std::span<const std::byte> pattern(size_t size, size_t seed) {
  static const std::vector<uint64_t> words = [] {
    std::vector<uint64_t> made((max_pattern_bytes + pattern_seeds) / sizeof(uint64_t) + 1);
    uint64_t state = 1;
    for (uint64_t& word : made) {
      state = state * 6364136223846793005 + 1442695040888963407;
      word = state ^ (state >> 29);
    }
    return made;
  }();
  return ConstSlice(words).slice(seed % pattern_seeds, size).bytes();
}

Data pattern_copy(size_t size, size_t seed) {
  const std::span<const std::byte> bytes = pattern(size, seed);
  return {bytes.data(), bytes.data() + size};
}

bool holds_pattern(ConstSlice bytes, size_t seed) {
  return bytes.size() == 0 ||
         std::memcmp(bytes.bytes().data(), pattern(bytes.size(), seed).data(), bytes.size()) == 0;
}

void pause(Node& node, Clock::duration time) {
  const Match nothing{.tag = 0xdead'dead'dead};
  EXPECT_EQ(node.probe(nothing).within(time).wait().status, Status::timed_out);
}

Status status_thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.status();
  }
  return Status::ok;
}

}  // namespace urnic::zerocopy::test
