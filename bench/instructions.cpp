// Short requests on plain verbs, for callgrind. One thread works both ends of a SEND, so that it
// never waits.
//
//   instructions send|datagram|write|poll
#include <array>

#include "counted.hpp"
#include "support/peer.hpp"

namespace urnic::test {
namespace {

constexpr uint32_t message_bytes = 8;

void take(const Node& node, int count) {
  std::array<ibv_wc, batch_size> completions;
  while (count > 0) {
    const int taken = ibv_poll_cq(node.cq, batch_size, completions.data());
    if (taken < 0 || (taken > 0 && completions[taken - 1].status != IBV_WC_SUCCESS))
      check(EIO, "a request");
    count -= taken;
  }
}

// Each request has a call of its own, and the last is signalled.
void post_batch(const Node& node, ibv_wr_opcode opcode) {
  ibv_sge piece = node.sge(0, message_bytes);
  ibv_send_wr request{0, nullptr, &piece, 1, opcode};
  request.wr.rdma = {node.peer.address, node.peer.rkey};
  if (node.ah != nullptr) request.wr.ud = {node.ah, node.peer.qpn, test_qkey};
  ibv_send_wr* bad = nullptr;
  for (int left = batch_size; left > 0; --left) {
    if (left == 1) request.send_flags = IBV_SEND_SIGNALED;
    if (const int error = ibv_post_send(node.qp, &request, &bad)) check(error, "ibv_post_send");
  }
}

struct Ends {
  explicit Ends(ibv_qp_type type) : sender({.type = type}), receiver({.type = type}) {
    sender.connect(receiver.qp_info());
    receiver.connect(sender.qp_info());
  }

  void send_batch() const {
    ibv_sge piece = receiver.sge(0, grh_bytes + message_bytes);
    ibv_recv_wr request{0, nullptr, &piece, 1};
    ibv_recv_wr* bad = nullptr;
    for (int left = batch_size; left > 0; --left) {
      if (const int error = ibv_post_recv(receiver.qp, &request, &bad))
        check(error, "ibv_post_recv");
    }
    post_batch(sender, IBV_WR_SEND);
    take(receiver, batch_size);
    take(sender, 1);
  }

  Node sender;
  Node receiver;
};

void count_empty_polls() {
  const Ends ends(IBV_QPT_RC);
  ends.send_batch();
  count_instructions([&] {
    ibv_wc completion;
    for (int left = batch_size; left > 0; --left) {
      if (ibv_poll_cq(ends.receiver.cq, 1, &completion) != 0) check(EIO, "an empty poll");
    }
  });
}

// The target is another process, which has nothing to do if its memory is mapped.
void count_writes() {
  Peer peer(true);
  Node node;
  peer.open({});
  peer([info = node.qp_info()](Node& other) { other.connect(info); });
  node.connect(peer([](Node& other) { return other.qp_info(); }));
  count_instructions([&] {
    post_batch(node, IBV_WR_RDMA_WRITE);
    take(node, 1);
  });
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::string_view what = count == 2 ? arguments[1] : "";
  if (what == "send" || what == "datagram") {
    const Ends ends(what == "send" ? IBV_QPT_RC : IBV_QPT_UD);
    count_instructions([&] { ends.send_batch(); });
  } else if (what == "write") {
    count_writes();
  } else if (what == "poll") {
    count_empty_polls();
  } else {
    std::cerr << "usage: instructions send|datagram|write|poll\n";
    return 2;
  }
}
