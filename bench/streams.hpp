// Ping-pongs and streams on plain verbs, shaped like perftest's but quick to start.
#pragma once

#include <array>
#include <atomic>

#include "stopwatch.hpp"
#include "support/peer.hpp"

namespace urnic::test {

inline constexpr uint32_t max_bytes = 8 << 20;
inline constexpr uint32_t send_depth = 128;
inline constexpr uint32_t receive_depth = 512;

// Each side sends from the first half of its buffer, and is sent to in the second.
inline constexpr Setup setup{.buffer_bytes = size_t{2} * max_bytes,
                             .capacity = {send_depth, receive_depth, 1, 1, 0},
                             .cq_entries = send_depth + receive_depth};

struct Polled {
  uint64_t receives = 0;
  uint64_t sends = 0;
};

// A send's wr_id says how many requests its completion stands for. Receives are posted again.
inline void poll(const Node& node, Polled& polled) {
  std::array<ibv_wc, 16> completions;
  const int count = ibv_poll_cq(node.cq, completions.size(), completions.data());
  check(std::min(count, 0), "ibv_poll_cq");
  for (const ibv_wc& wc : std::span(completions).first(count)) {
    check(wc.status == IBV_WC_SUCCESS ? 0 : EIO, "a request");
    if (wc.opcode != IBV_WC_RECV) {
      polled.sends += wc.wr_id;
      continue;
    }
    ++polled.receives;
    ibv_sge piece = node.sge(max_bytes, max_bytes);
    ibv_recv_wr request{0, nullptr, &piece, 1};
    ibv_recv_wr* bad = nullptr;
    check(node.srq != nullptr ? ibv_post_srq_recv(node.srq, &request, &bad)
                              : ibv_post_recv(node.qp, &request, &bad),
          "posting a receive");
  }
}

inline void prepare(Node& node, const QpInfo& peer) {
  fill_pattern(node.bytes(0, setup.buffer_bytes), 1);
  node.connect(peer);
  for (uint32_t posted = 0; posted < receive_depth; ++posted) node.receive(max_bytes, max_bytes);
}

inline void join(Node& node, Peer& peer) {
  peer.open(setup);
  peer([info = node.qp_info()](Node& other) { prepare(other, info); });
  prepare(node, peer([](Node& other) { return other.qp_info(); }));
}

inline void ping_pong(const Node& node, ibv_wr_opcode opcode, uint32_t size, uint64_t count,
                      bool starts) {
  const std::atomic_ref arrived(node.buffer[max_bytes + size - 1]);
  Polled polled;
  const auto await = [&](uint64_t round) {
    while (opcode == IBV_WR_SEND && polled.receives < round) poll(node, polled);
    while (arrived.load() != static_cast<uint8_t>(round)) continue;
  };
  for (uint64_t round = 1; round <= count; ++round) {
    if (!starts) await(round);
    node.buffer[size - 1] = static_cast<uint8_t>(round);
    node.post({opcode, size, 0, max_bytes});
    while (polled.sends < round) poll(node, polled);
    if (starts) await(round);
  }
}

inline double latency_us(Node& node, Peer& peer, ibv_wr_opcode opcode, uint32_t size,
                         std::chrono::milliseconds length) {
  const auto clear = [size](Node& end) { end.buffer[max_bytes + size - 1] = 0; };
  const double seconds = seconds_each(length, [&](uint64_t count) {
    clear(node);
    peer(clear);
    peer.start([=](Node& other) { ping_pong(other, opcode, size, count, false); });
    ping_pong(node, opcode, size, count, true);
    peer.finish();
  });
  return seconds / 2 * 1e6;
}

inline void stream(const Node& node, ibv_wr_opcode opcode, uint32_t size, uint64_t count) {
  constexpr uint64_t signal_interval = 32;
  const bool reads = opcode == IBV_WR_RDMA_READ;
  WorkRequest work{opcode, size, reads ? max_bytes : 0, reads ? 0 : max_bytes};
  Polled polled;
  for (uint64_t posted = 0; polled.sends < count; poll(node, polled)) {
    for (; posted < count && posted - polled.sends < send_depth; ++posted) {
      work.id = posted % signal_interval + 1;
      work.flags = work.id == signal_interval || posted + 1 == count ? IBV_SEND_SIGNALED : 0;
      node.post(work);
    }
  }
}

inline double bandwidth_gbs(Node& node, Peer& peer, ibv_wr_opcode opcode, uint32_t size,
                            std::chrono::milliseconds length) {
  const double seconds = seconds_each(length, [&](uint64_t count) {
    if (opcode != IBV_WR_SEND) return stream(node, opcode, size, count);
    peer.start([count](Node& other) {
      for (Polled polled; polled.receives < count;) poll(other, polled);
    });
    stream(node, opcode, size, count);
    peer.finish();
  });
  return size / seconds / 1e9;
}

}  // namespace urnic::test
