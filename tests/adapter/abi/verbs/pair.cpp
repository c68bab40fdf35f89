#include "adapter/abi/verbs/pair.hpp"

#include <sys/mman.h>

#include "support/cm_link.hpp"
#include "support/differences.hpp"

namespace urnic::test {
namespace {

// The count of the requests that `a` has outstanding. It is mapped before any peer is forked.
auto* const shared_outstanding = static_cast<std::atomic<int>*>(mmap(
    nullptr, sizeof(std::atomic<int>), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

}  // namespace

bool peer_is(std::string_view kind) {
  const char* chosen = std::getenv("URNIC_TEST_PEER");
  return chosen != nullptr && chosen == kind;
}

void Pair::open(const test::Setup& setup) {
  a = std::make_unique<Node>(setup);
  b.open(setup);
  if (peer_is("passive")) make_b_passive();
}

void Pair::make_b_passive() {
  *shared_outstanding = 0;
  a->outstanding = shared_outstanding;
  b([](Node& node) { node.requester_outstanding = shared_outstanding; });
}

void Pair::b_busy_polls_if_passive() {
  if (peer_is("passive")) b([](Node& node) { node.busy_poll(1ms); });
}

void Pair::let_b_poll() {
  if (peer_is("passive")) a->wait_for_outstanding_requests();
}

void Pair::connect(const test::Setup& setup, const Tuning& tuning) {
  open(setup);
  b_connects(tuning);
  a->connect(b_qp_info(), tuning);
  if (is_iwarp()) b([](Node& node) { node.link().finish_connect(); });
  b_busy_polls_if_passive();
}

void Pair::b_connects(const Tuning& tuning, ibv_qp_state up_to) {
  b([=, info = a->qp_info()](Node& node) { node.connect(info, tuning, up_to); });
}

QpInfo Pair::b_qp_info() {
  return b([](Node& node) { return node.qp_info(); });
}

void Pair::b_receives(uint32_t length, uint64_t offset, uint64_t id) {
  b([=](Node& node) { node.receive(length, offset, id); });
  b_busy_polls_if_passive();
}

ibv_wc Pair::b_polls() {
  let_b_poll();
  return b([](Node& node) { return node.poll(); });
}
bool Pair::b_has_no_completion() {
  let_b_poll();
  return b([](Node& node) { return !node.try_poll(); });
}
ibv_qp_state Pair::b_state() {
  return b([](Node& node) { return node.state(); });
}
ibv_event_type Pair::b_event() {
  return b([](Node& node) { return node.event(); });
}

void Pair::b_fills(uint64_t offset, size_t length, uint64_t seed) {
  b([=](Node& node) { fill_pattern(node.bytes(offset, length), seed); });
}

void Pair::await_delivery() {
  if (is_iwarp() && a && a->state() == IBV_QPS_RTS) a->confirm_delivery();
}

bool Pair::b_holds(uint64_t offset, size_t length, uint64_t seed) {
  await_delivery();
  return b([=](Node& node) { return has_pattern(node.bytes(offset, length), seed); });
}

bool Pair::b_is_zero(uint64_t offset, size_t length) {
  await_delivery();
  return b([=](Node& node) { return is_zero(node.bytes(offset, length)); });
}

uint64_t Pair::b_word(uint64_t offset) {
  await_delivery();
  return b([=](Node& node) { return node.word(offset); });
}

void Pair::synchronize() { ASSERT_EQ(a->run({IBV_WR_RDMA_WRITE, 0}), IBV_WC_SUCCESS); }

}  // namespace urnic::test

int main(int count, char** arguments) {
  testing::InitGoogleTest(&count, arguments);
  if (urnic::test::peer_is("unattachable")) urnic::test::forbid_cross_memory_attach();
  return urnic::test::run_applicable_tests();
}
