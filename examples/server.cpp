// A server whose clients come and go. Each client gets memory there, writes blocks into it as one
// batch, has the server add them up, and reads them back.
//   urnic run -- build/release/examples/server listen 127.0.0.1:7000 [CLIENTS]
//   urnic run -- build/release/examples/server connect 127.0.0.1:7000 [ROUNDS]
#include <malloc.h>

#include <cstdio>
#include <numeric>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;
using namespace std::chrono_literals;

namespace {

using Words = std::vector<uint64_t>;

constexpr size_t blocks = 16;
constexpr size_t block_bytes = 16 << 10;
constexpr size_t words = blocks * block_bytes / sizeof(uint64_t);

enum Tag : zc::Tag { memory_tag, written_tag, sum_tag };

uint64_t sum_of(const Words& values) { return std::accumulate(values.begin(), values.end(), 0UL); }

// All that the server has for a client is in this coroutine, which ends when the client does.
zc::Task serve(zc::Node& node, zc::Rank client) {
  Words memory(words);
  const zc::Region region = node.region(memory);
  const zc::RemoteSlice remote = region.remote();
  if (!co_await node.send(client, memory_tag, zc::bytes_of(remote))) co_return;
  const zc::Match notice{.from = client, .tag = written_tag};
  for (uint64_t bytes = 0; co_await node.receive(notice, zc::bytes_of(bytes));) {
    const uint64_t sum = sum_of(memory);
    if (!co_await node.send(client, sum_tag, zc::bytes_of(sum))) break;
  }
}

int run_server(const char* address, long clients) {
  zc::Node node = zc::Node::listen(address, {.spin_time = 0us});
  long left = 0;
  long failed = 0;
  node.on_peer([&](const zc::PeerEvent& event) {
    if (event.kind == zc::PeerEvent::Kind::joined) return void(serve(node, event.peer));
    ++(event.kind == zc::PeerEvent::Kind::left ? left : failed);
    // This drops any message that the client sent and `serve` has not taken.
    node.disconnect(event.peer);
    if (node.size() > 1) return;
    const struct mallinfo2 heap = mallinfo2();
    std::printf("%ld clients left and %ld failed; the heap has %zu KiB\n", left, failed,
                (heap.uordblks + heap.hblkhd) >> 10);
    std::fflush(stdout);
  });
  node.run_until([&] { return left + failed == clients; });
  return 0;
}

int run_client(const char* address, long rounds) {
  zc::Node node = zc::Node::connect(address, {.spin_time = 0us, .join_timeout = 30s});
  zc::RemoteSlice remote;
  node.receive({.from = 0, .tag = memory_tag}, zc::bytes_of(remote)).value();

  Words written(words);
  Words read(words);
  const zc::Region region = node.region(written);
  std::vector<zc::Put> batch;
  for (size_t offset = 0; offset < region.size(); offset += block_bytes) {
    batch.push_back({remote.slice(offset, block_bytes), region.slice(offset, block_bytes)});
  }
  bool is_right = true;
  for (long round = 0; round < rounds && is_right; ++round) {
    std::iota(written.begin(), written.end(), uint64_t(node.rank()) << 32 | round);
    uint64_t sum = 0;
    zc::when_all(node.put_batch(batch, written_tag),
                 node.receive({.from = 0, .tag = sum_tag}, zc::bytes_of(sum)))
        .value();
    node.get(remote, read).value();
    is_right = read == written && sum == sum_of(written);
    if (round == 0) std::fprintf(stderr, "client %d is transferring\n", node.rank());
  }
  std::printf("client %d: %s\n", node.rank(), is_right ? "ok" : "WRONG");
  return is_right ? 0 : 1;
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string_view role = count == 3 || count == 4 ? arguments[1] : "";
  if (role == "listen") return run_server(arguments[2], count == 4 ? std::atol(arguments[3]) : -1);
  if (role == "connect") return run_client(arguments[2], count == 4 ? std::atol(arguments[3]) : 3);
  std::fprintf(stderr, "usage: server listen HOST:PORT [CLIENTS] | connect HOST:PORT [ROUNDS]\n");
  return 2;
} catch (const zc::Error& error) {
  std::fprintf(stderr, "server: %s\n", error.what());
  return 1;
}
