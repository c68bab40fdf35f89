// Small programs that are chosen by name, each with a peer in another process.
#pragma once

#include <iostream>
#include <map>

#include "support/peer.hpp"

namespace urnic::test {

struct Scene {
  void open(const Setup& setup = {}) {
    a = std::make_unique<Node>(setup);
    b.open(setup);
  }

  // Tests compare these numbers with what urnic says.
  void introduce() {
    b_card = b([](Node& node) { return node.card(); });
    std::cout << std::hex << std::showbase << "qp=" << a->qp->qp_num << " lkey=" << a->mr->lkey
              << " buffer=" << a->card().address << " peer_qp=" << b_card.qpn
              << " rkey=" << b_card.rkey << " target=" << b_card.address << std::dec
              << " pid=" << b.pid() << std::endl;
  }

  void b_connects(const Tuning& tuning = {}, ibv_qp_state up_to = IBV_QPS_RTS) {
    b([=, card = a->card()](Node& node) { node.connect(card, tuning, up_to); });
  }

  void connect(const Setup& setup = {}, const Tuning& tuning = {.timeout = 18}) {
    open(setup);
    introduce();
    b_connects(tuning);
    a->connect(b([](Node& node) { return node.card(); }), tuning);
  }

  void b_receives(uint32_t length, uint64_t id = 1) {
    b([=](Node& node) { node.receive(length, 0, id); });
  }

  Agent b{true};
  std::unique_ptr<Node> a;
  Card b_card{};
  bool is_corrected = false;
};

using Cases = std::map<std::string_view, void (*)(Scene&)>;

// PROGRAM NAME [corrected]. Exits with 1 if the case throws.
inline int run_case(const Cases& cases, std::span<char*> arguments) {
  try {
    Scene scene;
    scene.is_corrected = arguments.size() > 2;
    cases.at(arguments.size() > 1 ? arguments[1] : "")(scene);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "failed: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace urnic::test
