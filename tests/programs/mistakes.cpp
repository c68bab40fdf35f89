// The mistakes that urnic must explain, one small program each.
#include <arpa/inet.h>
#include <sys/mman.h>

#include <csignal>
#include <thread>
#include <utility>

#include "support/cases.hpp"
#include "support/cm.hpp"

namespace urnic::test {
namespace {

constexpr Tuning impatient{.timeout = 10, .retries = 1};

void write(Scene& scene, uint32_t length = 8, const Node::Edit& edit = {}) {
  scene.a->run({.opcode = IBV_WR_RDMA_WRITE, .length = length, .id = 42}, edit);
}

// `a` is told a wrong card, and `b` is connected as far as `up_to`.
void misconnect(Scene& scene, void (*garble)(Card&), ibv_qp_state up_to = IBV_QPS_RTS) {
  scene.open();
  scene.introduce();
  scene.b_connects({}, up_to);
  Card card = scene.b_card;
  garble(card);
  scene.a->connect(card, impatient);
}

void keep(Card& /*card*/) {}

void modify(Scene& scene, ibv_qp_attr values, int mask) {
  scene.open();
  check(ibv_modify_qp(scene.a->qp, &values, IBV_QP_STATE | mask), "ibv_modify_qp");
}

Node::Edit with_lkey(uint32_t lkey) {
  return [lkey](ibv_send_wr& request) { request.sg_list->lkey = lkey; };
}

// A region of 3000 bytes at the start of the peer's buffer.
Node::Edit at_small_region(Scene& scene, unsigned access, bool deregisters = false) {
  const uint32_t rkey = scene.b([=](Node& node) {
    ibv_mr* region = node.register_memory(node.buffer, 3000, access);
    const uint32_t key = region->rkey;
    if (deregisters) ibv_dereg_mr(region);
    return key;
  });
  std::cout << "small_rkey=" << std::hex << rkey << std::dec << std::endl;
  return [rkey](ibv_send_wr& request) { request.wr.rdma.rkey = rkey; };
}

void send_datagram(Scene& scene, uint32_t room, const Node::Edit& edit = {}) {
  scene.connect({.type = IBV_QPT_UD});
  if (room != 0) scene.b_receives(room, 7);
  for (int count = 0; count < 3; ++count) scene.a->run({.length = 100}, edit);
  scene.b([](Node& node) { node.try_poll(300ms); });
}

void connect_by_cm(bool listens_there) {
  const CmChannel server;
  const CmChannel client;
  server.listen("127.0.0.1", listens_there ? 7001 : 7002);
  check(rdma_connect(with_qp(client.resolve("127.0.0.1", 7001)), nullptr), "rdma_connect");
  if (listens_there) rdma_reject(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr, 0);
  client.expect(RDMA_CM_EVENT_REJECTED);
}

void disagree(Scene& scene, const Tuning& ours, const Tuning& theirs) {
  scene.open();
  scene.introduce();
  scene.b_connects(theirs);
  scene.a->connect(scene.b_card, ours);
}

const Cases connections{
    {"wrong-gid",
     [](Scene& scene) {
       misconnect(scene, [](Card& card) { inet_pton(AF_INET6, "::ffff:192.0.2.77", &card.gid); });
       write(scene);
     }},
    {"wrong-qp-number",
     [](Scene& scene) {
       misconnect(scene, [](Card& card) { card.qpn ^= 0x100; });
       write(scene);
     }},
    {"peer-has-wrong-qp-number",
     [](Scene& scene) {
       scene.open();
       scene.introduce();
       scene.b([card = scene.a->card()](Node& node) {
         Card garbled = card;
         garbled.qpn = 0x123;
         node.connect(garbled);
       });
       scene.a->connect(scene.b_card, impatient);
       write(scene);
     }},
    {"wrong-psn",
     [](Scene& scene) {
       scene.open();
       scene.introduce();
       scene.b_connects();
       scene.a->setup.psn = 0x10;
       scene.a->connect(scene.b_card, impatient);
       write(scene);
     }},
    {"peer-not-ready",
     [](Scene& scene) {
       misconnect(scene, keep, IBV_QPS_INIT);
       write(scene);
     }},
    {"peer-destroyed",
     [](Scene& scene) {
       misconnect(scene, keep);
       scene.b([](Node& node) { ibv_destroy_qp(node.qp); });
       write(scene);
     }},
    {"peer-exited",
     [](Scene& scene) {
       misconnect(scene, keep);
       kill(scene.b.pid(), SIGKILL);
       scene.b.reap();
       write(scene);
     }},
    {"missing-attribute",
     [](Scene& scene) {
       modify(scene, {.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
     }},
    {"illegal-attribute",
     [](Scene& scene) {
       modify(scene, {.qp_state = IBV_QPS_INIT, .port_num = 1},
              IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY);
     }},
    {"illegal-transition", [](Scene& scene) { modify(scene, {.qp_state = IBV_QPS_RTS}, 0); }},
    {"bad-value",
     [](Scene& scene) {
       modify(scene, {.qp_state = IBV_QPS_INIT},
              IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
     }},
    {"no-listener", [](Scene&) { connect_by_cm(false); }},
    {"rejected", [](Scene&) { connect_by_cm(true); }},
    {"no-device", [](Scene&) { CmChannel().resolve("192.0.2.77", 7001); }},
    {"mtus-differ",
     [](Scene& scene) {
       disagree(scene, {.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024});
       write(scene, 10'000);
     }},
    {"mtus-differ-in-a-read",
     [](Scene& scene) {
       disagree(scene, {.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024});
       scene.a->run({IBV_WR_RDMA_READ, 10'000});
     }},
    {"read-depths-differ",
     [](Scene& scene) {
       disagree(scene, {.read_depth = 16}, {.read_depth = 1});
       kill(scene.b.pid(), SIGSTOP);
       std::this_thread::sleep_for(100ms);
       for (int count = 0; count < 4; ++count) scene.a->post({IBV_WR_RDMA_READ});
       kill(scene.b.pid(), SIGCONT);
       for (int count = 0; count < 4; ++count) scene.a->poll();
     }},
};

const Cases queues{
    {"queue-too-deep",
     [](Scene& scene) { scene.a = std::make_unique<Node>(Setup{.capacity = {100'000}}); }},
    {"inline-too-large",
     [](Scene& scene) {
       scene.a = std::make_unique<Node>(Setup{.capacity = {1, 1, 1, 1, 5000}});
     }},
    {"too-many-sges",
     [](Scene& scene) {
       scene.a = std::make_unique<Node>(Setup{.capacity = {1, 1, 1, 99}});
     }},
    {"send-queue-full",
     [](Scene& scene) {
       scene.connect({.capacity = {4, 4, 1, 1, 0}});
       for (int count = 0; count < 3; ++count) scene.a->post({IBV_WR_RDMA_WRITE});
       std::this_thread::sleep_for(500ms);
       scene.a->post({.flags = 0});
       scene.a->post({});
     }},
    {"post-too-many-sges",
     [](Scene& scene) {
       scene.connect();
       std::vector<ibv_sge> sges(5, scene.a->sge(0, 1));
       write(scene, 8,
             [&](ibv_send_wr& request) { request.sg_list = sges.data(), request.num_sge = 5; });
     }},
    {"post-inline-too-long",
     [](Scene& scene) {
       scene.connect();
       scene.a->post({.length = 65, .flags = IBV_SEND_INLINE});
     }},
    {"no-receive",
     [](Scene& scene) {
       scene.connect({}, {.rnr_retries = 2, .rnr_timer = 20});
       scene.a->run({.id = 42});
     }},
    {"no-receive-for-ever",
     [](Scene& scene) {
       scene.connect({.shares_receives = true}, {.rnr_timer = 20});
       scene.a->post({.id = 42});
       scene.a->try_poll(3s);
     }},
    {"flood-of-flushes",
     [](Scene& scene) {
       for (int round = 0; round < 3; ++round) {
         scene.connect();
         for (int count = 0; count < 5; ++count) scene.a->receive(8);
         write(scene, 8, with_lkey(0x1234));
         for (int count = 0; count < 50; ++count) scene.a->post({});
       }
     }},
    {"own-flush",
     [](Scene& scene) {
       scene.connect();
       scene.a->receive(8, 0, 42);
       scene.a->move_to(IBV_QPS_ERR);
       check(scene.a->poll().status, "a receive");
     }},
    {"receive-too-small",
     [](Scene& scene) {
       scene.connect();
       scene.b_receives(5000, 7);
       scene.a->run({.length = 20'000, .id = 42});
     }},
    {"no-room-for-header", [](Scene& scene) { send_datagram(scene, 100); }},
    {"datagram-without-receive", [](Scene& scene) { send_datagram(scene, 0); }},
    {"wrong-qkey",
     [](Scene& scene) {
       send_datagram(scene, 200, [](ibv_send_wr& request) { request.wr.ud.remote_qkey = 0x2222; });
     }},
    {"datagram-to-nobody",
     [](Scene& scene) {
       send_datagram(scene, 200, [](ibv_send_wr& request) { request.wr.ud.remote_qpn = 0xfe0001; });
     }},
    {"cq-overrun",
     [](Scene& scene) {
       scene.connect({.cq_entries = 2});
       for (int count = 0; count < 3; ++count) scene.a->post({IBV_WR_RDMA_WRITE});
       scene.a->event();
     }},
    {"unacknowledged-events",
     [](Scene& scene) {
       scene.connect();
       ibv_cq* cq = nullptr;
       for (int count = 0; count < 2; ++count) {
         void* context = nullptr;
         ibv_req_notify_cq(scene.a->cq, 0);
         write(scene);
         ibv_get_cq_event(scene.a->channel, &cq, &context);
       }
       std::cout << "cq=" << cq << std::endl;
       ibv_destroy_qp(scene.a->qp);
       const std::jthread late([cq] {
         std::this_thread::sleep_for(3500ms);
         ibv_ack_cq_events(cq, 2);
       });
       ibv_destroy_cq(cq);
     }},
};

const Cases memory{
    {"wrong-lkey",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8, with_lkey(0x1234));
     }},
    {"wrong-domain",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8,
             with_lkey(ibv_reg_mr(ibv_alloc_pd(scene.a->context), scene.a->buffer, 8, 0)->lkey));
     }},
    {"local-range",
     [](Scene& scene) {
       scene.connect();
       write(scene, 110, with_lkey(scene.a->register_memory(scene.a->buffer, 100)->lkey));
     }},
    {"local-right",
     [](Scene& scene) {
       scene.connect();
       scene.a->run({IBV_WR_RDMA_READ},
                    with_lkey(scene.a->register_memory(scene.a->buffer, 100, 0)->lkey));
     }},
    {"receive-lkey",
     [](Scene& scene) {
       scene.connect();
       scene.b([](Node& node) {
         node.try_receive({node.sge(0, 4), {node.card().address, 4, 0x1234}}, 7);
       });
       scene.a->run({.id = 42});
     }},
    {"remote-range",
     [](Scene& scene) {
       scene.connect();
       write(scene, 3001, at_small_region(scene, full_access));
     }},
    {"long-read",
     [](Scene& scene) {
       scene.connect();
       scene.a->run({IBV_WR_RDMA_READ, 1 << 20, 0, 5});
     }},
    {"remote-right",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8, at_small_region(scene, IBV_ACCESS_REMOTE_READ));
     }},
    {"qp-right",
     [](Scene& scene) {
       scene.connect({}, {.access = IBV_ACCESS_REMOTE_READ});
       write(scene);
     }},
    {"stale-rkey",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8, at_small_region(scene, full_access, true));
     }},
    {"wrong-rkey",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8, [](ibv_send_wr& request) { request.wr.rdma.rkey = 0x1234; });
     }},
    {"own-rkey",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8, [&](ibv_send_wr& request) { request.wr.rdma.rkey = scene.a->mr->rkey; });
     }},
    {"swapped-rkey",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8,
             [](ibv_send_wr& request) { request.wr.rdma.rkey = htobe32(request.wr.rdma.rkey); });
     }},
    {"swapped-address",
     [](Scene& scene) {
       scene.connect();
       write(scene, 8, [](ibv_send_wr& request) {
         request.wr.rdma.remote_addr = htobe64(request.wr.rdma.remote_addr);
       });
     }},
    {"register-unmapped",
     [](Scene& scene) {
       scene.connect();
       munmap(scene.a->buffer, 4096);
       scene.a->register_memory(scene.a->buffer, 8192);
     }},
    {"register-read-only",
     [](Scene& scene) {
       scene.connect();
       mprotect(scene.a->buffer, 4096, PROT_READ);
       scene.a->register_memory(scene.a->buffer, 8192);
     }},
};

const Cases on_iwarp{
    {"read-target",
     [](Scene& scene) {
       scene.connect();
       const uint32_t lkey =
           scene.a->register_memory(scene.a->buffer, 8, IBV_ACCESS_LOCAL_WRITE)->lkey;
       scene.a->run({.opcode = IBV_WR_RDMA_READ, .id = 42}, with_lkey(lkey));
     }},
    {"listener-first",
     [](Scene& scene) {
       scene.connect();
       scene.a->post({IBV_WR_RDMA_WRITE});
       scene.a->try_poll(3s);
     }},
    {"peer-closed",
     [](Scene& scene) {
       scene.connect();
       write(scene);
       scene.b([](Node& node) { ibv_destroy_qp(node.qp); });
       eventually([&] { return scene.a->state() == IBV_QPS_ERR; });
       check(scene.a->run({IBV_WR_RDMA_READ}) == IBV_WC_SUCCESS ? 0 : EIO, "the READ");
     }},
};

ibv_cq* refused_cq(Scene& scene) {
  scene.open();
  return ibv_create_cq(scene.a->context, 1 << 30, nullptr, nullptr, 0);
}

const Cases endings{
    {"datagram-after-the-end",
     [](Scene& scene) {
       scene.connect({.type = IBV_QPT_UD});
       scene.b([](Node& node) { ibv_destroy_qp(node.qp); });
       scene.a->run({});
       scene.b([](Node& node) {
         node.try_poll();
         ibv_close_device(std::exchange(node.context, nullptr));
       });
       scene.a->run({});
     }},
    {"probe", [](Scene& scene) { refused_cq(scene); }},
    {"abort",
     [](Scene& scene) {
       if (refused_cq(scene) == nullptr) std::abort();
     }},
    {"crash", [](Scene& scene) { std::cout << refused_cq(scene)->cqe; }},
};

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  Cases all;
  for (const Cases* group : {&connections, &queues, &memory, &on_iwarp, &endings})
    all.insert(group->begin(), group->end());
  return run_case(all, {arguments, static_cast<size_t>(count)});
}
