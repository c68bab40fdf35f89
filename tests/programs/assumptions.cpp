// Programs that work on a lenient adapter only, each with its corrected twin.
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "support/cases.hpp"

namespace urnic::test {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void succeed(const Node& node) { check(node.poll().status, "a request"); }

void lkey_as_rkey(Scene& scene) {
  scene.connect();
  const uint32_t key = scene.b([corrected = scene.is_corrected](Node& node) {
    return corrected ? node.mr->rkey : node.mr->lkey;
  });
  check(scene.a->run({.opcode = IBV_WR_RDMA_WRITE, .id = 42},
                     [key](ibv_send_wr& request) { request.wr.rdma.rkey = key; }),
        "the WRITE");
}

void early_reuse(Scene& scene) {
  scene.connect();
  ibv_sge piece = scene.a->sge(0, 8);
  ibv_send_wr request{42, nullptr, &piece, 1, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED};
  request.wr.rdma = {scene.b_card.address, scene.b_card.rkey};
  ibv_send_wr* bad = nullptr;
  const int status = ibv_post_send(scene.a->qp, &request, &bad);  // The finding names this line.
  check(status, "ibv_post_send");
  if (scene.is_corrected) succeed(*scene.a);
  scene.a->word(0) = 1;
  if (!scene.is_corrected) succeed(*scene.a);
}

// The peer's replies show that the requests are over, but only a completion frees their slots.
void never_signals(Scene& scene) {
  scene.connect({.capacity = {4, 4, 1, 1, 8}});
  for (uint64_t round = 1; round <= 10; ++round) {
    const bool signals = scene.is_corrected && round % 4 == 0;
    scene.a->receive(8);
    scene.b_receives(8);
    scene.a->post(
        {.id = round, .flags = IBV_SEND_INLINE | (signals ? unsigned{IBV_SEND_SIGNALED} : 0U)});
    scene.b([](Node& node) {
      succeed(node);
      check(node.run({}), "a reply");
    });
    for (int count = signals ? 2 : 1; count > 0; --count) succeed(*scene.a);
  }
}

void trusts_a_failed_opcode(Scene& scene) {
  scene.connect();
  scene.a->receive(8, 0, 42);
  scene.a->move_to(IBV_QPS_ERR);
  const ibv_wc wc = scene.a->poll();
  require(scene.is_corrected ? wc.wr_id == 42 : wc.opcode == IBV_WC_RECV,
          "a receive was not returned");
}

void counts_on_rounding(Scene& scene) {
  scene.connect({.capacity = {4, 4, 1, 1, scene.is_corrected ? 8U : 0U}});
  check(scene.a->run(
            {.opcode = IBV_WR_RDMA_WRITE, .id = 42, .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED}),
        "the WRITE");
}

void expects_a_completion_for_each_event(Scene& scene) {
  scene.connect();
  scene.a->receive(8);
  check(ibv_req_notify_cq(scene.a->cq, 0), "ibv_req_notify_cq");
  // The peer sends when this end is evidently waiting.
  if (!is_readable(scene.a->channel->fd, 0ms)) scene.b([](Node& node) { node.run({}); });
  for (bool has_sent = false;; has_sent = true) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    check(ibv_get_cq_event(scene.a->channel, &cq, &context), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    if (ibv_wc wc{}; ibv_poll_cq(cq, 1, &wc) == 1) return;
    require(scene.is_corrected, "an event had no completion");
    if (!has_sent) scene.b([](Node& node) { node.run({}); });
  }
}

void reads_before_polling(Scene& scene) {
  scene.connect();
  scene.a->receive(5000);
  scene.b([](Node& node) {
    fill_pattern(node.bytes(0, 5000), 1);
    check(node.run({.length = 5000}), "the SEND");
  });
  if (scene.is_corrected) succeed(*scene.a);
  require(has_pattern(scene.a->bytes(0, 5000), 1), "the message is not in its buffer");
}

void writes_after_an_unfenced_read(Scene& scene) {
  scene.connect();
  // A READ whose completion has been seen needs no fence after it.
  for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE})
    check(scene.a->run({opcode}), "a request");
  scene.a->word(64) = 7;
  scene.a->post({.opcode = IBV_WR_RDMA_READ, .length = 16, .id = 41});
  scene.a->post({IBV_WR_RDMA_WRITE, 8, 64, 8, 42,
                 IBV_SEND_SIGNALED | (scene.is_corrected ? unsigned{IBV_SEND_FENCE} : 0U)});
  succeed(*scene.a);
  succeed(*scene.a);
  require(scene.a->word(8) == 0, "the READ saw the later WRITE");
}

void deregisters_under_a_receive(Scene& scene) {
  scene.connect();
  scene.a->receive(8, 0, 42);
  if (scene.is_corrected) check(ibv_destroy_qp(scene.a->qp), "ibv_destroy_qp");
  check(ibv_dereg_mr(scene.a->mr), "ibv_dereg_mr");
}

void deregisters_under_a_send(Scene& scene) {
  scene.connect();
  scene.a->post({.opcode = IBV_WR_RDMA_WRITE, .id = 42});
  if (scene.is_corrected) succeed(*scene.a);
  check(ibv_dereg_mr(scene.a->mr), "ibv_dereg_mr");
}

void registers_without_bound(Scene& scene) {
  constexpr rlimit small{64 << 10, 64 << 10};
  check(setrlimit(RLIMIT_MEMLOCK, &small), "setrlimit");
  scene.connect({.buffer_bytes = 32 << 10});
  for (int count = 0; count < 3; ++count) {
    ibv_mr* region = scene.a->register_memory(scene.a->buffer, 32 << 10);
    if (scene.is_corrected) check(ibv_dereg_mr(region), "ibv_dereg_mr");
  }
}

void polls_on_the_last_byte(Scene& scene) {
  constexpr uint32_t length = 4096;
  scene.connect();
  for (uint64_t round = 1; round <= 200; ++round) {
    scene.a->receive(0);
    scene.b.start([round](Node& node) {
      std::fill_n(&node.word(0), length / 8, round);
      check(node.run({IBV_WR_RDMA_WRITE_WITH_IMM, length}), "the WRITE");
    });
    const volatile uint64_t* words = &scene.a->word(0);
    if (scene.is_corrected) succeed(*scene.a);
    while (words[length / 8 - 1] != round) std::this_thread::yield();
    const bool is_whole = words[0] == round;
    if (!scene.is_corrected) succeed(*scene.a);
    scene.b.finish();
    require(is_whole, "the end of a message came before its start");
  }
}

void takes_a_large_adapter_for_granted(Scene& scene) {
  ibv_context* context = open_first_device();
  ibv_device_attr device{};
  check(ibv_query_device(context, &device), "ibv_query_device");
  ibv_close_device(context);
  const uint32_t sges = scene.is_corrected ? static_cast<uint32_t>(device.max_sge) : 30;
  scene.connect({.capacity = {4, 4, sges, sges, 0},
                 .shares_receives = !scene.is_corrected || device.max_srq != 0});
  const bool adds = !scene.is_corrected || device.atomic_cap != IBV_ATOMIC_NONE;
  check(scene.a->run({adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ}), "the request");
}

void expects_a_patient_peer(Scene& scene) {
  scene.connect({}, {.timeout = static_cast<uint8_t>(scene.is_corrected ? 20 : 10), .retries = 1});
  kill(scene.b.pid(), SIGSTOP);
  std::this_thread::sleep_for(100ms);
  scene.a->post({IBV_WR_RDMA_WRITE});
  const std::optional<ibv_wc> early = scene.a->try_poll(300ms);
  kill(scene.b.pid(), SIGCONT);
  check(early ? early->status : scene.a->poll().status, "the WRITE");
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  return run_case({{"keys", lkey_as_rkey},
                   {"send-buffers", early_reuse},
                   {"send-slots", never_signals},
                   {"completion-fields", trusts_a_failed_opcode},
                   {"sizes", counts_on_rounding},
                   {"wake-ups", expects_a_completion_for_each_event},
                   {"receive-buffers", reads_before_polling},
                   {"read-order", writes_after_an_unfenced_read},
                   {"lifetimes", deregisters_under_a_receive},
                   {"lifetimes-of-sends", deregisters_under_a_send},
                   {"memlock", registers_without_bound},
                   {"timeouts", expects_a_patient_peer},
                   {"shuffle", polls_on_the_last_byte},
                   {"smaller", takes_a_large_adapter_for_granted}},
                  {arguments, static_cast<size_t>(count)});
}
