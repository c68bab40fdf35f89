// Measures the zero-copy library. Rank 0 prints one figure.
//   zerocopy latency     8-byte ping-pong: microseconds, one way
//   zerocopy bandwidth   a stream of 1 MiB messages: GB/s
//   zerocopy broadcast   64 MiB to every rank: milliseconds
#include <cstdio>
#include <deque>
#include <urnic/zerocopy.hpp>

#include "zerocopy_broadcast.hpp"

namespace zc = urnic::zerocopy;
using urnic::bench::seconds_for;

namespace {

double latency(zc::Node& node) {
  const zc::Rank peer = 1 - node.rank();
  uint64_t out = 0;
  uint64_t in = 0;
  const auto ping_pong = [&] {
    const auto answer = node.receive({.from = peer}, zc::bytes_of(in));
    if (node.rank() == 1) answer.value();
    node.send(peer, 0, zc::bytes_of(out)).value();
    answer.value();
  };
  constexpr int rounds = 500'000;
  seconds_for(rounds / 50, ping_pong);
  return seconds_for(rounds, ping_pong) * 1e6 / (2 * rounds);
}

// Like ucx_perftest's tag_bw: one buffer at each end, and 32 messages under way.
double bandwidth(zc::Node& node) {
  std::vector<std::byte> memory(1 << 20, std::byte{1});
  const zc::Region buffer = node.region(memory);
  const auto stream = [&](int messages, auto start) {
    std::deque<decltype(start())> pending;
    for (int sent = 0; sent < messages || !pending.empty(); pending.pop_front()) {
      for (; sent < messages && pending.size() < 32; ++sent) pending.push_back(start());
      pending.front().value();
    }
  };
  const auto run = [&](int messages) {
    if (node.rank() == 0) stream(messages, [&] { return node.send(1, 0, buffer); });
    if (node.rank() == 1) stream(messages, [&] { return node.receive({.from = 0}, buffer); });
  };
  constexpr int messages = 5000;
  run(messages / 10);
  return 1e-9 * messages * double(buffer.size()) / seconds_for(1, [&] { run(messages); });
}

double broadcast(zc::Node& node) {
  std::vector<char> memory(urnic::bench::broadcast_bytes);
  const zc::Region region = node.region(memory);
  return urnic::bench::time_broadcast(
      node.rank(), memory, [&] { node.share(0, region).value(); }, [&] { node.barrier().value(); });
}

}  // namespace

int main(int count, char** arguments) {
  const std::string_view name = count == 2 ? arguments[1] : "";
  zc::Node node = zc::Node::join();
  if (name != "broadcast" && ((name != "latency" && name != "bandwidth") || node.size() != 2)) {
    std::fprintf(stderr, "usage: zerocopy latency | bandwidth (on 2 ranks) | broadcast\n");
    return 2;
  }
  const auto measure = name == "latency" ? latency : name == "bandwidth" ? bandwidth : broadcast;
  const double figure = measure(node);
  node.barrier().value();
  if (node.rank() == 0) std::printf("%f\n", figure);
}
