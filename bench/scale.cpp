// How the adapter copes with many QPs, regions and processes, and with time. Prints one JSON
// object.
//
//   scale latency IDLE_QPS | footprint | creation | all-to-all PROCESSES | steady SECONDS
#include <sys/mman.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>
#include <utility>

#include "stopwatch.hpp"
#include "support/peer.hpp"

namespace urnic::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr ibv_qp_cap least_capacity{1, 1, 1, 1, 0};

// Private and shared.
long resident_kib() {
  long pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize() / 1024;
}

void join(Node& node, Peer& peer) {
  peer([info = node.qp_info()](Node& other) { other.connect(info); });
  node.connect(peer([](Node& other) { return other.qp_info(); }));
}

// Each is connected and has carried a request each way, so that all its state exists.
void add_idle_qps(Node& node, Peer& peer, long count) {
  const auto add = [](Node& end) {
    end.setup.capacity = least_capacity;
    end.qp = end.create_qp();
  };
  const auto use = [](Node& end) { check(end.run({IBV_WR_RDMA_WRITE}), "a WRITE"); };
  for (long made = 0; made < count; ++made) {
    add(node);
    peer(add);
    join(node, peer);
    use(node);
    peer(use);
  }
}

void ping_pong(const Node& node, int count, bool starts) {
  for (int done = 0; done < count; ++done) {
    node.receive(8);
    if (starts) node.post({.flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED});
    while (node.poll().opcode != IBV_WC_RECV) continue;
    if (!starts) node.post({.flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED});
  }
}

void measure_latency(Node& node, Peer& peer, long idle_qps) {
  constexpr int round_trips = 50'000;
  add_idle_qps(node, peer, idle_qps);
  const auto add_busy = [](Node& end) {
    end.setup = {};
    end.qp = end.create_qp();
  };
  add_busy(node);
  peer(add_busy);
  join(node, peer);
  node.receive(8);
  peer([](Node& other) { other.receive(8); });
  peer.start([](Node& other) { ping_pong(other, round_trips, false); });
  const double seconds = seconds_of([&] { ping_pong(node, round_trips, true); });
  peer.finish();
  std::cout << R"({"microseconds": )" << seconds * 1e6 / round_trips / 2 << "}\n";
}

void measure_footprint(Node& node, Peer& peer) {
  constexpr long count = 10'000;
  add_idle_qps(node, peer, 1000);
  const long before = resident_kib();
  add_idle_qps(node, peer, count);
  std::cout << R"({"kib": )" << static_cast<double>(resident_kib() - before) / count << "}\n";
}

// In a new process, so that no count inherits the pages of another.
double seconds_to_create(int count, bool regions) {
  Peer maker(true);
  maker.open({.capacity = least_capacity});
  return maker([=](Node& node) {
    return seconds_of([&] {
      for (int made = 0; made < count; ++made) {
        regions ? void(node.register_memory(node.buffer, 4096)) : void(node.create_qp());
      }
    });
  });
}

void measure_creation() {
  std::cout << R"({"qps": )" << seconds_to_create(30'000, false) / seconds_to_create(3000, false)
            << R"(, "regions": )"
            << seconds_to_create(200'000, true) / seconds_to_create(20'000, true) << "}\n";
}

struct SharedState {
  static constexpr size_t max_ranks = 64;

  pthread_barrier_t barrier;
  std::array<std::array<QpInfo, max_ranks>, max_ranks> qp_infos;
};

void sleep_for_completions(const Node& node, size_t count) {
  for (ibv_wc wc{}; count > 0;) {
    check(ibv_req_notify_cq(node.cq, 0), "ibv_req_notify_cq");
    for (; count > 0 && ibv_poll_cq(node.cq, 1, &wc) == 1; --count) check(wc.status, "a request");
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (count > 0) check(ibv_get_cq_event(node.channel, &cq, &context), "ibv_get_cq_event");
  }
}

void send_to_all(SharedState& state, size_t rank, size_t ranks) {
  constexpr uint32_t bytes = 4096;
  Node node({.capacity = {4, 4, 1, 1, 0}});
  std::vector<ibv_qp*> qps;
  for (size_t other = 0; other < ranks; ++other) {
    qps.push_back(node.qp = node.create_qp());
    state.qp_infos[rank][other] = node.qp_info();
  }
  const auto with_each = [&](auto step) {
    for (size_t other = 0; other < ranks; ++other) {
      node.qp = qps[other];
      step(other);
    }
  };
  pthread_barrier_wait(&state.barrier);
  with_each([&](size_t other) { node.connect(state.qp_infos[other][rank], {.timeout = 18}); });
  for (uint64_t round = 0; round < 10; ++round) {
    with_each([&](size_t other) { node.receive(bytes, (other + 1) * bytes); });
    pthread_barrier_wait(&state.barrier);
    fill_pattern(node.bytes(0, bytes), round * ranks + rank);
    with_each([&](size_t) { node.post({.length = bytes}); });
    sleep_for_completions(node, 2 * ranks);
    with_each([&](size_t other) {
      check(has_pattern(node.bytes((other + 1) * bytes, bytes), round * ranks + other) ? 0 : EILSEQ,
            "a message");
    });
  }
  pthread_barrier_wait(&state.barrier);
}

void measure_all_to_all(size_t ranks) {
  check(ranks <= SharedState::max_ranks ? 0 : E2BIG, "the number of processes");
  auto& state = *static_cast<SharedState*>(mmap(
      nullptr, sizeof(SharedState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&state.barrier, &shared, static_cast<unsigned>(ranks));
  const double seconds = seconds_of([&] {
    for (size_t rank = 0; rank < ranks; ++rank) {
      if (fork() != 0) continue;
      send_to_all(state, rank, ranks);
      _exit(0);
    }
    for (int status = 0; wait(&status) > 0;) check(status == 0 ? 0 : ECHILD, "a rank");
  });
  std::cout << R"({"seconds": )" << seconds << "}\n";
}

// Every kind of request and size, through regions and QPs that come and go.
void measure_steadiness(Node& node, Peer& peer, long seconds) {
  uint64_t requests = 0;
  const auto run_for = [&](Clock::duration length) {
    for (const auto end = Clock::now() + length; Clock::now() < end;) {
      const auto renew = [](Node& end) {
        check(ibv_destroy_qp(std::exchange(end.qp, end.create_qp())), "ibv_destroy_qp");
        check(ibv_dereg_mr(
                  std::exchange(end.mr, end.register_memory(end.buffer, end.setup.buffer_bytes))),
              "ibv_dereg_mr");
      };
      renew(node);
      peer(renew);
      join(node, peer);
      for (uint32_t length = 8; length <= node.setup.buffer_bytes; length *= 4, requests += 4) {
        peer([=](Node& other) { other.receive(length); });
        for (const auto opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
          check(node.run({opcode, length}), "a request");
        }
        check(node.run({IBV_WR_ATOMIC_FETCH_AND_ADD}), "an atomic");
        peer([](Node& other) { other.poll(); });
      }
    }
    return resident_kib() + peer([](Node&) { return resident_kib(); });
  };
  std::cout << R"({"kib": [)";
  for (int tenth = 0; tenth < 10; ++tenth)
    std::cout << (tenth == 0 ? "" : ", ") << run_for(seconds * 100ms);
  std::cout << R"(], "requests": )" << requests << "}\n";
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::string_view what = count > 1 ? arguments[1] : "";
  const long number = count > 2 ? std::stol(arguments[2]) : 0;
  if (what == "creation") return measure_creation(), 0;
  if (what == "all-to-all") return measure_all_to_all(static_cast<size_t>(number)), 0;
  Peer peer(true);
  peer.open({});
  Node node;
  if (what == "latency") return measure_latency(node, peer, number), 0;
  if (what == "footprint") return measure_footprint(node, peer), 0;
  if (what == "steady") return measure_steadiness(node, peer, number), 0;
  return 2;
}
