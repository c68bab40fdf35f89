// Bounces messages of growing size between the first and the last rank, and times them.
//   urnic run -n 2 -- build/release/examples/pingpong [ROUNDS]
#include <algorithm>
#include <cstdio>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;

namespace {

constexpr zc::Tag ping = 1;
constexpr zc::Tag pong = 2;
constexpr size_t largest = 1 << 20;

void echo(zc::Node& node, zc::Slice buffer, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    node.receive({.from = 0, .tag = ping}, buffer).value();
    node.send(0, pong, buffer).value();
  }
}

// Returns whether the bytes came back.
bool bounce(zc::Node& node, zc::Rank peer, zc::Slice out, zc::Slice back, int rounds) {
  std::ranges::generate(out.bytes(),
                        [next = out.size()]() mutable { return std::byte(next++ % 251); });
  const auto start = zc::Clock::now();
  for (int round = 0; round < rounds; ++round) {
    out.bytes().front() = std::byte(round);
    const auto answer = node.receive({.from = peer, .tag = pong}, back);
    node.send(peer, ping, out).value();
    if (answer.value().bytes != out.size() || back.bytes().front() != std::byte(round))
      return false;
  }
  const std::chrono::duration<double, std::micro> one_way =
      (zc::Clock::now() - start) / (2 * rounds);
  std::printf("%8zu bytes  %9.2f us  %s\n", out.size(), one_way.count(),
              out.size() <= node.options().eager_bytes ? "eager" : "rendezvous");
  return std::ranges::equal(out.bytes(), back.bytes());
}

}  // namespace

int main(int count, char** arguments) try {
  const int rounds = count > 1 ? std::atoi(arguments[1]) : 200;
  zc::Node node = zc::Node::join();
  if (node.size() < 2 || rounds < 1) {
    std::fprintf(stderr, "usage: urnic run -n 2 -- pingpong [ROUNDS]\n");
    return 2;
  }
  const zc::Rank last = node.size() - 1;
  std::vector<std::byte> memory(2 * largest);
  const zc::Region region = node.region(memory);
  node.reach(last - node.rank()).value();

  bool is_right = true;
  for (size_t size = 4; size <= largest; size *= 8) {
    const zc::Slice out = region.slice(0, size);
    if (node.rank() == 0) is_right &= bounce(node, last, out, region.slice(largest, size), rounds);
    if (node.rank() == last) echo(node, out, rounds);
  }
  node.barrier().value();
  std::printf("rank %d: %s\n", node.rank(), is_right ? "ok" : "WRONG");
  return is_right ? 0 : 1;
} catch (const zc::Error& error) {
  std::fprintf(stderr, "pingpong: %s\n", error.what());
  return 1;
}
