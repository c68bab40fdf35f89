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

constexpr Tuning short_timeout{.timeout = 10, .retries = 1};

void write(Endpoints& ends, uint32_t length = 8, const Node::Edit& edit = {}) {
  ends.a->run({.opcode = IBV_WR_RDMA_WRITE, .length = length, .id = 42}, edit);
}

// `a` connects with wrong values for its peer, and `b` is connected as far as `up_to`.
void misconnect(Endpoints& ends, void (*corrupt)(QpInfo&), ibv_qp_state up_to = IBV_QPS_RTS) {
  ends.open();
  ends.print_identifiers();
  ends.b_connects({}, up_to);
  QpInfo info = ends.b_qp_info;
  corrupt(info);
  ends.a->connect(info, short_timeout);
}

void keep(QpInfo& /*info*/) {}

void modify(Endpoints& ends, ibv_qp_attr values, int mask) {
  ends.open();
  check(ibv_modify_qp(ends.a->qp, &values, IBV_QP_STATE | mask), "ibv_modify_qp");
}

Node::Edit with_lkey(uint32_t lkey) {
  return [lkey](ibv_send_wr& request) { request.sg_list->lkey = lkey; };
}

// A region of 3000 bytes at the start of the peer's buffer.
Node::Edit at_small_region(Endpoints& ends, unsigned access, bool deregisters = false) {
  const uint32_t rkey = ends.b([=](Node& node) {
    ibv_mr* region = node.register_memory(node.buffer, 3000, access);
    const uint32_t key = region->rkey;
    if (deregisters) ibv_dereg_mr(region);
    return key;
  });
  std::cout << "small_rkey=" << std::hex << rkey << std::dec << std::endl;
  return [rkey](ibv_send_wr& request) { request.wr.rdma.rkey = rkey; };
}

void send_datagram(Endpoints& ends, uint32_t room, const Node::Edit& edit = {}) {
  ends.connect({.type = IBV_QPT_UD});
  if (room != 0) ends.b_receives(room, 7);
  for (int count = 0; count < 3; ++count) ends.a->run({.length = 100}, edit);
  ends.b([](Node& node) { node.try_poll(300ms); });
}

void connect_by_cm(bool listens_there) {
  const CmChannel server;
  const CmChannel client;
  server.listen("127.0.0.1", listens_there ? 7001 : 7002);
  check(rdma_connect(with_qp(client.resolve("127.0.0.1", 7001)), nullptr), "rdma_connect");
  if (listens_there) rdma_reject(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id, nullptr, 0);
  client.expect(RDMA_CM_EVENT_REJECTED);
}

void disagree(Endpoints& ends, const Tuning& ours, const Tuning& theirs) {
  ends.open();
  ends.print_identifiers();
  ends.b_connects(theirs);
  ends.a->connect(ends.b_qp_info, ours);
}

void outwait_a_dead_peer(Endpoints& ends, uint8_t timeout) {
  ends.connect({}, {.timeout = timeout});
  kill(ends.b.pid(), SIGKILL);
  ends.b.reap();
  ends.a->post({.id = 42});
  ends.a->try_poll(1500ms);
}

// Two ids of this process, connected with an rdma_conn_param that is all zeroes.
struct CmPair {
  CmPair() {
    server.listen("127.0.0.1", 7001);
    active = with_qp(client.resolve("127.0.0.1", 7001));
    rdma_conn_param zeroes{};
    check(rdma_connect(active, &zeroes), "rdma_connect");
    check(rdma_accept(with_qp(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id), &zeroes),
          "rdma_accept");
    client.expect(RDMA_CM_EVENT_ESTABLISHED);
  }

  void run(ibv_wr_opcode opcode) const {
    ibv_send_wr request{.opcode = opcode};
    ibv_send_wr* bad = nullptr;
    check(ibv_post_send(active->qp, &request, &bad), "ibv_post_send");
    ibv_wc wc{};
    eventually([&] { return ibv_poll_cq(active->send_cq, 1, &wc) == 1; });
  }

  CmChannel server;
  CmChannel client;
  rdma_cm_id* active;
};

uint32_t bind(const Node& node, ibv_mw* window) {
  const uint32_t rkey = ibv_inc_rkey(window->rkey);
  node.run({IBV_WR_BIND_MW}, [&](ibv_send_wr& request) {
    request.bind_mw = {window, rkey, {node.mr, node.qp_info().address, 100, remote_access}};
  });
  return window->rkey = rkey;
}

const Cases connections{
    {"wrong-gid",
     [](Endpoints& ends) {
       misconnect(ends, [](QpInfo& info) { inet_pton(AF_INET6, "::ffff:192.0.2.77", &info.gid); });
       write(ends);
     }},
    {"wrong-qp-number",
     [](Endpoints& ends) {
       misconnect(ends, [](QpInfo& info) { info.qpn ^= 0x100; });
       write(ends);
     }},
    {"peer-has-wrong-qp-number",
     [](Endpoints& ends) {
       ends.open();
       ends.print_identifiers();
       ends.b([info = ends.a->qp_info()](Node& node) {
         QpInfo wrong_info = info;
         wrong_info.qpn = 0x123;
         node.connect(wrong_info);
       });
       ends.a->connect(ends.b_qp_info, short_timeout);
       write(ends);
     }},
    {"wrong-psn",
     [](Endpoints& ends) {
       ends.open();
       ends.print_identifiers();
       ends.b_connects();
       ends.a->setup.psn = 0x10;
       ends.a->connect(ends.b_qp_info, short_timeout);
       write(ends);
     }},
    {"peer-not-ready",
     [](Endpoints& ends) {
       misconnect(ends, keep, IBV_QPS_INIT);
       write(ends);
     }},
    {"peer-destroyed",
     [](Endpoints& ends) {
       misconnect(ends, keep);
       ends.b([](Node& node) { ibv_destroy_qp(node.qp); });
       write(ends);
     }},
    {"peer-exited",
     [](Endpoints& ends) {
       misconnect(ends, keep);
       kill(ends.b.pid(), SIGKILL);
       ends.b.reap();
       write(ends);
     }},
    {"peer-exited-timeout-0", [](Endpoints& ends) { outwait_a_dead_peer(ends, 0); }},
    {"peer-exited-timeout-20", [](Endpoints& ends) { outwait_a_dead_peer(ends, 20); }},
    {"read-depth-0",
     [](Endpoints& ends) {
       ends.connect({}, {.read_depth = 0});
       ends.a->run({IBV_WR_RDMA_READ});
     }},
    {"cm-read-depth-0", [](Endpoints&) { CmPair().run(IBV_WR_RDMA_READ); }},
    {"cm-no-receive", [](Endpoints&) { CmPair().run(IBV_WR_SEND); }},
    {"cm-used-id",
     [](Endpoints&) {
       const CmPair pair;
       check(rdma_disconnect(pair.active), "rdma_disconnect");
       check(rdma_connect(pair.active, nullptr), "rdma_connect");
     }},
    {"cm-unanswered-disconnect",
     [](Endpoints&) {
       const CmPair pair;
       check(rdma_disconnect(pair.active), "rdma_disconnect");
       rdma_cm_event* event = nullptr;
       check(rdma_get_cm_event(pair.active->channel, &event), "rdma_get_cm_event");
       check(-event->status, "the disconnect");
     }},
    {"missing-attribute",
     [](Endpoints& ends) {
       modify(ends, {.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_PKEY_INDEX | IBV_QP_PORT);
     }},
    {"illegal-attribute",
     [](Endpoints& ends) {
       modify(ends, {.qp_state = IBV_QPS_INIT, .port_num = 1},
              IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY);
     }},
    {"illegal-transition", [](Endpoints& ends) { modify(ends, {.qp_state = IBV_QPS_RTS}, 0); }},
    {"bad-value",
     [](Endpoints& ends) {
       modify(ends, {.qp_state = IBV_QPS_INIT},
              IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
     }},
    {"no-listener", [](Endpoints&) { connect_by_cm(false); }},
    {"rejected", [](Endpoints&) { connect_by_cm(true); }},
    {"no-device", [](Endpoints&) { CmChannel().resolve("192.0.2.77", 7001); }},
    {"mtus-differ",
     [](Endpoints& ends) {
       disagree(ends, {.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024});
       write(ends, 10'000);
     }},
    {"mtus-differ-in-a-read",
     [](Endpoints& ends) {
       disagree(ends, {.mtu = IBV_MTU_4096}, {.mtu = IBV_MTU_1024});
       ends.a->run({IBV_WR_RDMA_READ, 10'000});
     }},
    {"read-depths-differ",
     [](Endpoints& ends) {
       disagree(ends, {.read_depth = 16}, {.read_depth = 1});
       kill(ends.b.pid(), SIGSTOP);
       std::this_thread::sleep_for(100ms);
       for (int count = 0; count < 4; ++count) ends.a->post({IBV_WR_RDMA_READ});
       kill(ends.b.pid(), SIGCONT);
       for (int count = 0; count < 4; ++count) ends.a->poll();
     }},
};

const Cases queues{
    {"queue-too-deep",
     [](Endpoints& ends) { ends.a = std::make_unique<Node>(Setup{.capacity = {100'000}}); }},
    {"inline-too-large",
     [](Endpoints& ends) {
       ends.a = std::make_unique<Node>(Setup{.capacity = {1, 1, 1, 1, 5000}});
     }},
    {"too-many-sges",
     [](Endpoints& ends) {
       ends.a = std::make_unique<Node>(Setup{.capacity = {1, 1, 1, 99}});
     }},
    {"send-queue-full",
     [](Endpoints& ends) {
       ends.connect({.capacity = {4, 4, 1, 1, 0}});
       for (int count = 0; count < 3; ++count) ends.a->post({IBV_WR_RDMA_WRITE});
       std::this_thread::sleep_for(500ms);
       ends.a->post({.flags = 0});
       ends.a->post({});
     }},
    {"post-too-many-sges",
     [](Endpoints& ends) {
       ends.connect();
       std::vector<ibv_sge> sges(5, ends.a->sge(0, 1));
       write(ends, 8,
             [&](ibv_send_wr& request) { request.sg_list = sges.data(), request.num_sge = 5; });
     }},
    {"post-inline-too-long",
     [](Endpoints& ends) {
       ends.connect();
       ends.a->post({.length = 125, .flags = IBV_SEND_INLINE});
     }},
    {"no-receive",
     [](Endpoints& ends) {
       ends.connect({}, {.rnr_retries = 2, .rnr_timer = 20});
       ends.a->run({.id = 42});
     }},
    {"no-receive-for-ever",
     [](Endpoints& ends) {
       ends.connect({.shares_receives = true}, {.rnr_timer = 20});
       ends.a->post({.id = 42});
       ends.a->try_poll(3s);
     }},
    {"flood-of-flushes",
     [](Endpoints& ends) {
       for (int round = 0; round < 3; ++round) {
         ends.connect();
         for (int count = 0; count < 5; ++count) ends.a->receive(8);
         write(ends, 8, with_lkey(0x1234));
         for (int count = 0; count < 50; ++count) ends.a->post({});
       }
     }},
    {"own-flush",
     [](Endpoints& ends) {
       ends.connect();
       ends.a->receive(8, 0, 42);
       ends.a->move_to(IBV_QPS_ERR);
       check(ends.a->poll().status, "a receive");
     }},
    {"receive-too-small",
     [](Endpoints& ends) {
       ends.connect();
       ends.b_receives(5000, 7);
       ends.a->run({.length = 20'000, .id = 42});
     }},
    {"no-room-for-header", [](Endpoints& ends) { send_datagram(ends, 100); }},
    {"datagram-without-receive", [](Endpoints& ends) { send_datagram(ends, 0); }},
    {"wrong-qkey",
     [](Endpoints& ends) {
       send_datagram(ends, 200, [](ibv_send_wr& request) { request.wr.ud.remote_qkey = 0x2222; });
     }},
    {"datagram-to-nobody",
     [](Endpoints& ends) {
       send_datagram(ends, 200, [](ibv_send_wr& request) { request.wr.ud.remote_qpn = 0xfe0001; });
     }},
    {"cq-overrun",
     [](Endpoints& ends) {
       ends.connect({.cq_entries = 3});
       for (int count = 0; count < 4; ++count) ends.a->post({IBV_WR_RDMA_WRITE});
       ends.a->event();
     }},
    {"unacknowledged-events",
     [](Endpoints& ends) {
       ends.connect();
       ibv_cq* cq = nullptr;
       for (int count = 0; count < 2; ++count) {
         void* context = nullptr;
         ibv_req_notify_cq(ends.a->cq, 0);
         write(ends);
         ibv_get_cq_event(ends.a->channel, &cq, &context);
       }
       std::cout << "cq=" << cq << std::endl;
       ibv_destroy_qp(ends.a->qp);
       const std::jthread late([cq] {
         std::this_thread::sleep_for(3500ms);
         ibv_ack_cq_events(cq, 2);
       });
       ibv_destroy_cq(cq);
     }},
};

const Cases memory{
    {"wrong-lkey",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8, with_lkey(0x1234));
     }},
    {"wrong-domain",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8,
             with_lkey(ibv_reg_mr(ibv_alloc_pd(ends.a->context), ends.a->buffer, 8, 0)->lkey));
     }},
    {"local-range",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 110, with_lkey(ends.a->register_memory(ends.a->buffer, 100)->lkey));
     }},
    {"local-right",
     [](Endpoints& ends) {
       ends.connect();
       ends.a->run({IBV_WR_RDMA_READ},
                   with_lkey(ends.a->register_memory(ends.a->buffer, 100, 0)->lkey));
     }},
    {"receive-lkey",
     [](Endpoints& ends) {
       ends.connect();
       ends.b([](Node& node) {
         node.try_receive({node.sge(0, 4), {node.qp_info().address, 4, 0x1234}}, 7);
       });
       ends.a->run({.id = 42});
     }},
    {"remote-range",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 3001, at_small_region(ends, full_access));
     }},
    {"long-read",
     [](Endpoints& ends) {
       ends.connect();
       ends.a->run({IBV_WR_RDMA_READ, 1 << 20, 0, 5});
     }},
    {"remote-right",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8, at_small_region(ends, IBV_ACCESS_REMOTE_READ));
     }},
    {"qp-right",
     [](Endpoints& ends) {
       ends.connect({}, {.access = IBV_ACCESS_REMOTE_READ});
       write(ends);
     }},
    {"stale-rkey",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8, at_small_region(ends, full_access, true));
     }},
    {"wrong-rkey",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8, [](ibv_send_wr& request) { request.wr.rdma.rkey = 0x1234; });
     }},
    {"old-window-key",
     [](Endpoints& ends) {
       ends.connect();
       const uint32_t old = ends.b([](Node& node) {
         ibv_mw* window = ibv_alloc_mw(node.pd, IBV_MW_TYPE_2);
         const uint32_t first = bind(node, window);
         node.run({.opcode = IBV_WR_LOCAL_INV, .tag = first});
         std::cout << "window_rkey=" << std::hex << std::showbase << bind(node, window)
                   << std::endl;
         return first;
       });
       write(ends, 8, [old](ibv_send_wr& request) { request.wr.rdma.rkey = old; });
     }},
    {"window-bound-twice",
     [](Endpoints& ends) {
       ends.connect();
       ibv_mw* window = ibv_alloc_mw(ends.a->pd, IBV_MW_TYPE_2);
       for (int count = 0; count < 2; ++count) bind(*ends.a, window);
     }},
    {"keyless-fence",
     [](Endpoints& ends) {
       ends.connect();
       ends.a->run({IBV_WR_RDMA_READ}, [](ibv_send_wr& request) { request.wr.rdma = {0, 0xff}; });
     }},
    {"own-rkey",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8, [&](ibv_send_wr& request) { request.wr.rdma.rkey = ends.a->mr->rkey; });
     }},
    {"swapped-rkey",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8,
             [](ibv_send_wr& request) { request.wr.rdma.rkey = htobe32(request.wr.rdma.rkey); });
     }},
    {"swapped-address",
     [](Endpoints& ends) {
       ends.connect();
       write(ends, 8, [](ibv_send_wr& request) {
         request.wr.rdma.remote_addr = htobe64(request.wr.rdma.remote_addr);
       });
     }},
    {"register-unmapped",
     [](Endpoints& ends) {
       ends.connect();
       munmap(ends.a->buffer, 4096);
       ends.a->register_memory(ends.a->buffer, 8192);
     }},
    {"register-read-only",
     [](Endpoints& ends) {
       ends.connect();
       mprotect(ends.a->buffer, 4096, PROT_READ);
       ends.a->register_memory(ends.a->buffer, 8192);
     }},
};

const Cases on_iwarp{
    {"read-target",
     [](Endpoints& ends) {
       ends.connect();
       const uint32_t lkey =
           ends.a->register_memory(ends.a->buffer, 8, IBV_ACCESS_LOCAL_WRITE)->lkey;
       ends.a->run({.opcode = IBV_WR_RDMA_READ, .id = 42}, with_lkey(lkey));
     }},
    {"listener-first",
     [](Endpoints& ends) {
       ends.connect();
       ends.a->post({IBV_WR_RDMA_WRITE});
       ends.a->try_poll(3s);
     }},
    {"peer-closed",
     [](Endpoints& ends) {
       ends.connect();
       write(ends);
       ends.b([](Node& node) { ibv_destroy_qp(node.qp); });
       eventually([&] { return ends.a->state() == IBV_QPS_ERR; });
       check(ends.a->run({IBV_WR_RDMA_READ}) == IBV_WC_SUCCESS ? 0 : EIO, "the READ");
     }},
};

ibv_cq* refused_cq(Endpoints& ends) {
  ends.open();
  return ibv_create_cq(ends.a->context, 1 << 30, nullptr, nullptr, 0);
}

const Cases endings{
    {"datagram-after-the-end",
     [](Endpoints& ends) {
       ends.connect({.type = IBV_QPT_UD});
       ends.b([](Node& node) { ibv_destroy_qp(node.qp); });
       ends.a->run({});
       ends.b([](Node& node) {
         node.try_poll();
         ibv_close_device(std::exchange(node.context, nullptr));
       });
       ends.a->run({});
     }},
    {"probe", [](Endpoints& ends) { refused_cq(ends); }},
    {"abort",
     [](Endpoints& ends) {
       if (refused_cq(ends) == nullptr) std::abort();
     }},
    {"crash", [](Endpoints& ends) { std::cout << refused_cq(ends)->cqe; }},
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
