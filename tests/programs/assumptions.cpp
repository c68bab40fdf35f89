// Programs that work on a lenient adapter only, each also in a corrected form.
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

void lkey_as_rkey(Endpoints& ends) {
  ends.connect();
  const uint32_t key = ends.b([corrected = ends.is_corrected](Node& node) {
    return corrected ? node.mr->rkey : node.mr->lkey;
  });
  check(ends.a->run({.opcode = IBV_WR_RDMA_WRITE, .id = 42},
                    [key](ibv_send_wr& request) { request.wr.rdma.rkey = key; }),
        "the WRITE");
}

void early_reuse(Endpoints& ends) {
  ends.connect();
  ibv_sge piece = ends.a->sge(0, 8);
  ibv_send_wr request{42, nullptr, &piece, 1, IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED};
  request.wr.rdma = {ends.b_qp_info.address, ends.b_qp_info.rkey};
  ibv_send_wr* bad = nullptr;
  const int status = ibv_post_send(ends.a->qp, &request, &bad);  // The finding names this line.
  check(status, "ibv_post_send");
  if (ends.is_corrected) succeed(*ends.a);
  ends.a->word(0) = 1;
  if (!ends.is_corrected) succeed(*ends.a);
}

// The peer's replies show that the requests are over, but only a completion frees their slots.
void never_signals(Endpoints& ends) {
  ends.connect({.capacity = {4, 4, 1, 1, 8}});
  for (uint64_t round = 1; round <= 10; ++round) {
    const bool signals = ends.is_corrected && round % 4 == 0;
    ends.a->receive(8);
    ends.b_receives(8);
    ends.a->post(
        {.id = round, .flags = IBV_SEND_INLINE | (signals ? unsigned{IBV_SEND_SIGNALED} : 0U)});
    ends.b([](Node& node) {
      succeed(node);
      check(node.run({}), "a reply");
    });
    for (int count = signals ? 2 : 1; count > 0; --count) succeed(*ends.a);
  }
}

void trusts_a_failed_opcode(Endpoints& ends) {
  ends.connect();
  ends.a->receive(8, 0, 42);
  ends.a->move_to(IBV_QPS_ERR);
  const ibv_wc wc = ends.a->poll();
  require(ends.is_corrected ? wc.wr_id == 42 : wc.opcode == IBV_WC_RECV,
          "a receive was not returned");
}

void counts_on_rounding(Endpoints& ends) {
  ends.connect({.capacity = {4, 4, 1, 1, ends.is_corrected ? 8U : 0U}});
  check(ends.a->run(
            {.opcode = IBV_WR_RDMA_WRITE, .id = 42, .flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED}),
        "the WRITE");
}

void counts_on_a_deeper_queue(Endpoints& ends) {
  ends.connect({.capacity = {4, ends.is_corrected ? 4U : 3U, 1, 1, 0}});
  for (int count = 0; count < 4; ++count) ends.a->receive(8);
}

void names_its_peer_by_lid(Endpoints& ends) {
  ends.open();
  ibv_ah_attr address = ends.a->address_of(ends.a->qp_info().gid);
  address.dlid = 1;
  address.is_global = ends.is_corrected ? 1 : 0;
  check(ibv_create_ah(ends.a->pd, &address), "ibv_create_ah");
}

void leaves_the_port_out_of_an_address(Endpoints& ends) {
  ends.open({.type = IBV_QPT_UC});
  const QpInfo own = ends.a->qp_info();
  ends.a->connect(own, {}, IBV_QPS_INIT);
  ibv_qp_attr values{.qp_state = IBV_QPS_RTR,
                     .path_mtu = own.mtu,
                     .dest_qp_num = own.qpn,
                     .ah_attr = ends.a->address_of(own.gid)};
  values.ah_attr.port_num = ends.is_corrected ? 1 : 0;
  check(ibv_modify_qp(ends.a->qp, &values,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN),
        "ibv_modify_qp");
}

void expects_a_completion_for_each_event(Endpoints& ends) {
  ends.connect();
  ends.a->receive(8);
  check(ibv_req_notify_cq(ends.a->cq, 0), "ibv_req_notify_cq");
  // The peer sends when this end is evidently waiting.
  if (!is_readable(ends.a->channel->fd, 0ms)) ends.b([](Node& node) { node.run({}); });
  for (bool has_sent = false;; has_sent = true) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    check(ibv_get_cq_event(ends.a->channel, &cq, &context), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    if (ibv_wc wc{}; ibv_poll_cq(cq, 1, &wc) == 1) return;
    require(ends.is_corrected, "an event had no completion");
    if (!has_sent) ends.b([](Node& node) { node.run({}); });
  }
}

void reads_before_polling(Endpoints& ends) {
  ends.connect();
  ends.a->receive(5000);
  ends.b([](Node& node) {
    fill_pattern(node.bytes(0, 5000), 1);
    check(node.run({.length = 5000}), "the SEND");
  });
  if (ends.is_corrected) succeed(*ends.a);
  require(has_pattern(ends.a->bytes(0, 5000), 1), "the message is not in its buffer");
}

void writes_after_an_unfenced_read(Endpoints& ends) {
  ends.connect();
  // A READ whose completion has been seen needs no fence after it.
  for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE})
    check(ends.a->run({opcode}), "a request");
  ends.a->word(64) = 7;
  ends.a->post({.opcode = IBV_WR_RDMA_READ, .length = 16, .id = 41});
  ends.a->post({IBV_WR_RDMA_WRITE, 8, 64, 8, 42,
                IBV_SEND_SIGNALED | (ends.is_corrected ? unsigned{IBV_SEND_FENCE} : 0U)});
  succeed(*ends.a);
  succeed(*ends.a);
  require(ends.a->word(8) == 0, "the READ saw the later WRITE");
}

void deregisters_under_a_receive(Endpoints& ends) {
  ends.connect();
  ends.a->receive(8, 0, 42);
  if (ends.is_corrected) check(ibv_destroy_qp(ends.a->qp), "ibv_destroy_qp");
  check(ibv_dereg_mr(ends.a->mr), "ibv_dereg_mr");
}

void deregisters_under_a_send(Endpoints& ends) {
  ends.connect();
  ends.a->post({.opcode = IBV_WR_RDMA_WRITE, .id = 42});
  if (ends.is_corrected) succeed(*ends.a);
  check(ibv_dereg_mr(ends.a->mr), "ibv_dereg_mr");
}

void registers_without_bound(Endpoints& ends) {
  constexpr rlimit small{64 << 10, 64 << 10};
  check(setrlimit(RLIMIT_MEMLOCK, &small), "setrlimit");
  ends.connect({.buffer_bytes = 32 << 10});
  for (int count = 0; count < 3; ++count) {
    ibv_mr* region = ends.a->register_memory(ends.a->buffer, 32 << 10);
    if (ends.is_corrected) check(ibv_dereg_mr(region), "ibv_dereg_mr");
  }
}

void polls_on_the_last_byte(Endpoints& ends) {
  constexpr uint32_t length = 4096;
  ends.connect();
  for (uint64_t round = 1; round <= 200; ++round) {
    ends.a->receive(0);
    ends.b.start([round](Node& node) {
      std::fill_n(&node.word(0), length / 8, round);
      check(node.run({IBV_WR_RDMA_WRITE_WITH_IMM, length}), "the WRITE");
    });
    const volatile uint64_t* words = &ends.a->word(0);
    if (ends.is_corrected) succeed(*ends.a);
    while (words[length / 8 - 1] != round) std::this_thread::yield();
    const bool is_whole = words[0] == round;
    if (!ends.is_corrected) succeed(*ends.a);
    ends.b.finish();
    require(is_whole, "the end of a message came before its start");
  }
}

void assumes_a_large_adapter(Endpoints& ends) {
  ibv_context* context = open_first_device();
  ibv_device_attr device{};
  check(ibv_query_device(context, &device), "ibv_query_device");
  ibv_close_device(context);
  const uint32_t sges = ends.is_corrected ? static_cast<uint32_t>(device.max_sge) : 30;
  ends.connect({.capacity = {4, 4, sges, sges, 0},
                .shares_receives = !ends.is_corrected || device.max_srq != 0});
  const bool adds = !ends.is_corrected || device.atomic_cap != IBV_ATOMIC_NONE;
  check(ends.a->run({adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_RDMA_READ}), "the request");
}

void assumes_no_timeout(Endpoints& ends) {
  ends.connect({}, {.timeout = static_cast<uint8_t>(ends.is_corrected ? 20 : 10), .retries = 1});
  kill(ends.b.pid(), SIGSTOP);
  std::this_thread::sleep_for(100ms);
  ends.a->post({IBV_WR_RDMA_WRITE});
  const std::optional<ibv_wc> early = ends.a->try_poll(300ms);
  kill(ends.b.pid(), SIGCONT);
  check(early ? early->status : ends.a->poll().status, "the WRITE");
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
                   {"depths", counts_on_a_deeper_queue},
                   {"addresses", names_its_peer_by_lid},
                   {"address-port", leaves_the_port_out_of_an_address},
                   {"wake-ups", expects_a_completion_for_each_event},
                   {"receive-buffers", reads_before_polling},
                   {"read-order", writes_after_an_unfenced_read},
                   {"lifetimes", deregisters_under_a_receive},
                   {"lifetimes-of-sends", deregisters_under_a_send},
                   {"memlock", registers_without_bound},
                   {"timeouts", assumes_no_timeout},
                   {"shuffle", polls_on_the_last_byte},
                   {"smaller", assumes_a_large_adapter}},
                  {arguments, static_cast<size_t>(count)});
}
