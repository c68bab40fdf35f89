// Short messages beside other threads, and beside idle QPs. Each thread has its own QPs and CQ.
//
//   contention writes THREADS BYTES    GB/s of WRITEs, from each thread to a process of its own
//   contention loops THREADS BYTES     GB/s of SENDs, from each thread to a second QP of its own
//   contention srqs THREADS BYTES      GB/s of SENDs, from half of the threads to the SRQs of the
//                                      other half, which are in another process
//   contention idle PEERS QPS          microseconds of an 8 B SEND between two processes that each
//                                      also have so many idle QPs, to so many other processes
#include <deque>
#include <iostream>
#include <thread>

#include "streams.hpp"

namespace urnic::test {
namespace {

constexpr auto run_time = 300ms;

template <typename Body>
void on_a_thread_each(const std::deque<Node>& nodes, Body body) {
  std::vector<std::jthread> running;
  running.reserve(nodes.size());
  for (const Node& node : nodes) running.emplace_back([&] { body(node); });
}

double stream_from_each(
    const std::deque<Node>& nodes, ibv_wr_opcode opcode, uint32_t size,
    const std::function<void(uint64_t)>& before = [](uint64_t) {},
    const std::function<void()>& after = [] {}) {
  const double seconds = seconds_each(run_time, [&](uint64_t count) {
    before(count);
    on_a_thread_each(nodes, [&](const Node& node) { stream(node, opcode, size, count); });
    after();
  });
  return static_cast<double>(nodes.size() * size) / seconds / 1e9;
}

double writes(size_t threads, uint32_t size) {
  std::deque<Peer> peers;
  while (peers.size() < threads) peers.emplace_back(true);
  std::deque<Node> nodes;
  for (Peer& peer : peers) join(nodes.emplace_back(setup), peer);
  return stream_from_each(nodes, IBV_WR_RDMA_WRITE, size);
}

// The two QPs share an SRQ, to which poll() returns each receive.
double loops(size_t threads, uint32_t size) {
  Setup shared = setup;
  shared.shares_receives = true;
  std::deque<Node> nodes;
  while (nodes.size() < threads) {
    Node& node = nodes.emplace_back(shared);
    ibv_qp* const sender = node.qp;
    const QpInfo senders_info = node.qp_info();
    node.qp = node.create_qp();
    const QpInfo receivers_info = node.qp_info();
    prepare(node, senders_info);
    node.qp = sender;
    node.connect(receivers_info);
  }
  return stream_from_each(nodes, IBV_WR_SEND, size);
}

double srqs(size_t threads, uint32_t size) {
  static std::deque<Node> receivers;
  Peer peer(true);
  peer.open({});
  std::deque<Node> senders;
  while (senders.size() < threads / 2) {
    Node& sender = senders.emplace_back(setup);
    prepare(sender, peer([info = sender.qp_info()](Node&) {
              Setup shared = setup;
              shared.shares_receives = true;
              prepare(receivers.emplace_back(shared), info);
              return receivers.back().qp_info();
            }));
  }
  const auto start_receivers = [&](uint64_t count) {
    peer.start([count](Node&) {
      on_a_thread_each(receivers, [count](const Node& node) {
        for (Polled polled; polled.receives < count;) poll(node, polled);
      });
    });
  };
  return stream_from_each(senders, IBV_WR_SEND, size, start_receivers, [&] { peer.finish(); });
}

// The QP shares the busy one's CQ, and has carried a request each way.
template <typename OnBusyEnd>
void add_idle_qp(OnBusyEnd&& busy_end, Peer& idle_end) {
  const auto add = [](Node& end) {
    end.setup.capacity = {1, 1, 1, 1, 0};
    end.qp = end.create_qp();
    return end.qp_info();
  };
  const auto use = [](Node& end) { check(end.run({IBV_WR_RDMA_WRITE}), "a WRITE"); };
  const QpInfo busy_info = busy_end(add);
  const QpInfo idle_info = idle_end(add);
  busy_end([idle_info](Node& end) { end.connect(idle_info); });
  idle_end([busy_info](Node& end) { end.connect(busy_info); });
  busy_end(use);
  idle_end(use);
}

double idle(size_t idle_peers, size_t idle_qps) {
  std::deque<Peer> others;
  while (others.size() < idle_peers) others.emplace_back(true).open({});
  Peer peer(true);
  Node node(setup);
  peer.open(setup);
  for (size_t made = 0; made < idle_qps; ++made) {
    add_idle_qp([&](auto step) { return step(node); }, others[made % others.size()]);
    add_idle_qp(peer, others[made % others.size()]);
  }
  const auto add_busy = [](Node& end) {
    end.setup = setup;
    end.qp = end.create_qp();
    return end.qp_info();
  };
  const QpInfo ours = add_busy(node);
  prepare(node, peer(add_busy));
  peer([ours](Node& other) { prepare(other, ours); });
  return latency_us(node, peer, IBV_WR_SEND, 8, run_time);
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::string_view what = count == 4 ? arguments[1] : "";
  if (what != "writes" && what != "loops" && what != "srqs" && what != "idle") {
    std::cerr << "usage: contention writes|loops|srqs THREADS BYTES | idle PEERS QPS\n";
    return 2;
  }
  const size_t first = std::stoul(arguments[2]);
  const auto second = static_cast<uint32_t>(std::stoul(arguments[3]));
  if (what == "writes") std::cout << writes(first, second) << '\n';
  if (what == "loops") std::cout << loops(first, second) << '\n';
  if (what == "srqs") std::cout << srqs(first, second) << '\n';
  if (what == "idle") std::cout << idle(first, second) << '\n';
}
