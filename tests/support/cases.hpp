// Small programs that are chosen by name, each with a peer in another process.
#pragma once

#include <iostream>
#include <map>

#include "support/peer.hpp"

namespace urnic::test {

struct Endpoints {
  void open(const Setup& setup = {}) {
    a = std::make_unique<Node>(setup);
    b.open(setup);
  }

  // Tests compare these numbers with those in urnic's explanations.
  void print_identifiers() {
    b_qp_info = b([](Node& node) { return node.qp_info(); });
    std::cout << std::hex << std::showbase << "qp=" << a->qp->qp_num << " lkey=" << a->mr->lkey
              << " buffer=" << a->qp_info().address << " peer_qp=" << b_qp_info.qpn
              << " rkey=" << b_qp_info.rkey << " target=" << b_qp_info.address << std::dec
              << " pid=" << b.pid() << std::endl;
  }

  void b_connects(const Tuning& tuning = {}, ibv_qp_state up_to = IBV_QPS_RTS) {
    b([=, info = a->qp_info()](Node& node) { node.connect(info, tuning, up_to); });
  }

  void connect(const Setup& setup = {}, const Tuning& tuning = {.timeout = 18}) {
    open(setup);
    print_identifiers();
    b_connects(tuning);
    a->connect(b([](Node& node) { return node.qp_info(); }), tuning);
  }

  void b_receives(uint32_t length, uint64_t id = 1) {
    b([=](Node& node) { node.receive(length, 0, id); });
  }

  Peer b{true};
  std::unique_ptr<Node> a;
  QpInfo b_qp_info{};
  bool is_corrected = false;
};

using Cases = std::map<std::string_view, void (*)(Endpoints&)>;

// PROGRAM NAME [corrected]. Exits with 1 if the case throws.
inline int run_case(const Cases& cases, std::span<char*> arguments) {
  try {
    Endpoints ends;
    ends.is_corrected = arguments.size() > 2;
    cases.at(arguments.size() > 1 ? arguments[1] : "")(ends);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "failed: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace urnic::test
