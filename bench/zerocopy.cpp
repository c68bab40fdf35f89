// Measures the zero-copy library. Rank 0 prints one figure.
//   zerocopy latency     8-byte ping-pong: microseconds, one way
//   zerocopy rate        a stream of 8-byte messages: millions a second
//   zerocopy bandwidth   a stream of 1 MiB messages: GB/s
//   zerocopy put         one put of 64 MiB at a time: GB/s
//   zerocopy broadcast   64 MiB to every rank: milliseconds
//   zerocopy all-reduce  a sum of 16 MiB of floats: milliseconds
#include <cstdio>
#include <deque>
#include <map>
#include <urnic/zerocopy.hpp>

#include "zerocopy_collectives.hpp"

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
double seconds_to_stream(zc::Node& node, size_t bytes, int count) {
  std::vector<std::byte> memory(bytes, std::byte{1});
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
  run(count / 10);
  return seconds_for(1, [&] { run(count); });
}

double rate(zc::Node& node) {
  constexpr int messages = 3'000'000;
  return 1e-6 * messages / seconds_to_stream(node, 8, messages);
}

double bandwidth(zc::Node& node) {
  constexpr int messages = 5000;
  constexpr size_t bytes = 1 << 20;
  return 1e-9 * messages * bytes / seconds_to_stream(node, bytes, messages);
}

// The owner waits in the library meanwhile, as it does in zerocopy_batch.py.
double put(zc::Node& node) {
  std::vector<std::byte> memory(64 << 20, std::byte{1});
  const zc::Region region = node.region(memory);
  zc::RemoteSlice remote = region.remote();
  node.share(1, zc::bytes_of(remote)).value();
  constexpr int rounds = 40;
  const auto put_all = [&] {
    if (node.rank() == 0) node.put(remote, region).value();
  };
  seconds_for(rounds / 10, put_all);
  const double seconds = seconds_for(rounds, put_all);
  node.barrier().value();
  return 1e-9 * rounds * double(memory.size()) / seconds;
}

double broadcast(zc::Node& node) {
  std::vector<char> memory(urnic::bench::broadcast_bytes);
  const zc::Region region = node.region(memory);
  return urnic::bench::time_broadcast(
      node.rank(), memory, [&] { node.share(0, region).value(); }, [&] { node.barrier().value(); });
}

double all_reduce(zc::Node& node) {
  std::vector<float> values(urnic::bench::reduced_floats);
  const zc::Region region = node.region(values);
  return urnic::bench::time_all_reduce(
      node.size(), values, [&] { node.all_reduce(region, zc::number_type<float>).value(); },
      [&] { node.barrier().value(); });
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string_view, double (*)(zc::Node&)> measures{
      {"latency", latency}, {"rate", rate},           {"bandwidth", bandwidth},
      {"put", put},         {"broadcast", broadcast}, {"all-reduce", all_reduce}};
  const std::string_view name = count == 2 ? arguments[1] : "";
  zc::Node node = zc::Node::join();
  if (!measures.contains(name) ||
      (name != "broadcast" && name != "all-reduce" && node.size() != 2)) {
    std::fprintf(
        stderr,
        "usage: zerocopy latency | rate | bandwidth | put (on 2 ranks) | broadcast | all-reduce\n");
    return 2;
  }
  const double figure = measures.at(name)(node);
  node.barrier().value();
  if (node.rank() == 0) std::printf("%f\n", figure);
}
