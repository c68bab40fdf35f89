// The fixture of the conformance suite: `a` in this process, connected to its peer `b`.
//
// The suite runs once for each path. `urnic run` chooses the wire, and URNIC_TEST_PEER the peer:
//   same          It is in this process.
//   unattachable  Cross-memory attach is forbidden.
//   mapped        The run has --map-memory.
//   passive       It never polls its CQ while `a` has requests outstanding, so the adapter has to
//                 respond by itself. It busy-polls just before, so the adapter also has to notice
//                 that the polling has stopped.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>

#include "support/peer.hpp"

namespace urnic::test {

bool peer_is(std::string_view kind);

inline bool is_zero(std::span<const uint8_t> bytes) {
  return std::ranges::all_of(bytes, [](uint8_t byte) { return byte == 0; });
}

inline Node::Edit with_rkey(uint32_t rkey) {
  return [rkey](ibv_send_wr& request) { request.wr.rdma.rkey = rkey; };
}

struct Target {
  uint64_t address;
  uint32_t rkey;
};

inline Target target_of(const ibv_mr* region) {
  return {reinterpret_cast<uintptr_t>(region->addr), region->rkey};
}

inline Node::Edit with_target(Target target) {
  return [target](ibv_send_wr& request) { request.wr.rdma = {target.address, target.rkey}; };
}

// The errno with which a creator failed, or 0.
template <typename Object>
int error_of(const Object* created) {
  return created == nullptr ? errno : 0;
}

class Pair : public testing::Test {
 protected:
  explicit Pair(bool needs_own_process = false) : b(needs_own_process || !peer_is("same")) {}

  // Each of these replaces both nodes by new ones.
  void open(const test::Setup& setup = {});
  void connect(const test::Setup& setup = {}, const Tuning& tuning = {});

  void b_connects(const Tuning& tuning = {}, ibv_qp_state up_to = IBV_QPS_RTS);
  QpInfo b_qp_info();
  void b_receives(uint32_t length, uint64_t offset = 0, uint64_t id = 1);
  ibv_wc b_polls();
  bool b_has_no_completion();
  ibv_qp_state b_state();
  ibv_event_type b_event();
  void b_fills(uint64_t offset, size_t length, uint64_t seed);
  bool b_holds(uint64_t offset, size_t length, uint64_t seed);
  bool b_is_zero(uint64_t offset, size_t length);
  uint64_t b_word(uint64_t offset);
  // Waits until all that `a` has posted is complete. The direct path is then fully set up, so later
  // one-sided requests can bypass its ring.
  void synchronize();
  // Call this before `b` polls. A passive peer cannot until `a` has taken its completions.
  void let_b_poll();

  Peer b;
  std::unique_ptr<Node> a;

 private:
  void await_delivery();
  void make_b_passive();
  void b_busy_polls_if_passive();
};

// The fixture of tests that need the peer in another process on every path.
class TwoProcesses : public Pair {
 protected:
  TwoProcesses() : Pair(true) {}
};

}  // namespace urnic::test
