// Sends hand-made packets to a QP of its own that is connected to itself: junk, a WRITE from the
// wrong address, and the same WRITE from the right one. Prints whether that one landed.
#include <iostream>

#include "adapter/transport/roce/udp/udp.hpp"
#include "base/settings.hpp"
#include "protocol/icrc.hpp"
#include "protocol/packet.hpp"
#include "support/node.hpp"

namespace urnic::test {
namespace {

// The adapter's socket is the only one here that has IP_RECVTOS set.
uint16_t adapters_port() {
  for (int number = 0;; ++number) {
    int wants_class = 0;
    SocketAddress local{};
    socklen_t size = sizeof wants_class;
    if (getsockopt(number, SOL_IP, IP_RECVTOS, &wants_class, &size) != 0 || wants_class == 0)
      continue;
    size = sizeof local;
    getsockname(number, &local.any, &size);
    return local.port();
  }
}

void send_from(const Address& source, std::vector<std::byte> bytes) {
  const base::Descriptor sender(socket(AF_INET, SOCK_DGRAM, 0));
  udp::bind_to(sender, source, 0);
  const Address adapter = Address::loopback(Family::ipv4);
  protocol::write_icrc({source, adapter, udp::local_port(sender), base::roce_udp_port}, 0, bytes);
  const SocketAddress to = adapter.with_port(adapters_port());
  sendto(sender.get(), bytes.data(), bytes.size(), 0, &to.any, to.size());
}

std::vector<std::byte> forged_write(const Node& node, uint64_t offset) {
  const Request request{.operation = Operation::write,
                        .length = 8,
                        .rkey = Key{node.mr->rkey},
                        .address = node.qp_info().address + offset};
  const protocol::Opcode& opcode = protocol::request_opcode(Service::rc, request, Position::only);
  std::vector<std::byte> bytes(protocol::packet_bytes(opcode, request.length), std::byte{1});
  protocol::write_headers(
      {&opcode, Qpn{node.qp->qp_num}, protocol::Psn(node.setup.psn), false, request},
      request.length, bytes);
  return bytes;
}

}  // namespace
}  // namespace urnic::test

int main() {
  using namespace urnic;
  using namespace urnic::test;
  Node node;
  node.connect(node.qp_info());
  const Address own = Address::loopback(Family::ipv4);
  Address other_address = own;
  other_address.gid.back() = std::byte{2};

  std::vector<std::byte> junk = forged_write(node, 0);
  junk.front() = std::byte{0x15};
  send_from(own, junk);
  send_from(other_address, forged_write(node, 0));
  send_from(own, forged_write(node, 8));
  node.try_poll(300ms);
  std::cout << (node.word(8) != 0 ? "landed\n" : "dropped\n");
  return node.word(0) == 0 && node.state() == IBV_QPS_RTS ? 0 : 1;
}
