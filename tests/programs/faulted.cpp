// Prints what a program sees of a targeted fault, for the tests of --faults.
//
//   faulted registrations|requests|events|datagrams
#include <cstring>
#include <iostream>

#include "support/node.hpp"

namespace urnic::test {
namespace {

void register_five(const Node& node) {
  for (int count = 0; count < 5; ++count) {
    std::cout << (ibv_reg_mr(node.pd, node.buffer, 8, 0) != nullptr ? "ok" : strerrorname_np(errno))
              << ' ';
  }
}

void write_five(const Node& node) {
  for (int count = 0; count < 5; ++count) node.post({IBV_WR_RDMA_WRITE, 10'000});
  for (int count = 0; count < 5; ++count) std::cout << node.poll().status << ' ';
}

void print_surviving_datagrams(const Node& node) {
  for (uint32_t number = 0; number < 100; ++number) {
    node.receive(64);
    node.post({.opcode = IBV_WR_SEND_WITH_IMM, .flags = 0, .tag = number});
  }
  while (const auto wc = node.try_poll(500ms)) std::cout << wc->imm_data << ' ';
}

void print_port_state(const Node& node) {
  ibv_port_attr port{};
  check(ibv_query_port(node.context, 1, &port), "ibv_query_port");
  std::cout << ibv_port_state_str(port.state) << '\n';
}

// A WRITE is posted while the port is down.
void follow_events(const Node& node) {
  node.receive(8);
  for (;;) {
    const ibv_async_event event = node.try_event(20s).value();
    std::cout << ibv_event_type_str(event.event_type) << '\n';
    if (event.event_type == IBV_EVENT_DEVICE_FATAL) break;
    if (event.element.port_num != 1) throw std::runtime_error("the event names no port");
    print_port_state(node);
    if (event.event_type == IBV_EVENT_PORT_ERR) {
      node.post({IBV_WR_RDMA_WRITE});
      std::cout << (node.try_poll() ? "completed" : "waiting") << '\n';
    } else {
      std::cout << ibv_wc_status_str(node.poll().status) << '\n';
    }
  }
  std::cout << ibv_wc_status_str(node.poll().status) << '\n';
  std::cout << (ibv_alloc_pd(node.context) != nullptr ? "ok" : strerrorname_np(errno)) << '\n';
  check(ibv_destroy_qp(node.qp), "ibv_destroy_qp");
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::string_view what = count == 2 ? arguments[1] : "";
  Node node({.type = what == "datagrams" ? IBV_QPT_UD : IBV_QPT_RC});
  node.connect(node.qp_info(), {.timeout = 16});
  if (what == "registrations") register_five(node);
  if (what == "requests") write_five(node);
  if (what == "datagrams") print_surviving_datagrams(node);
  if (what == "events") follow_events(node);
}
