// QP1: forwards each CM MAD to the process that it is for, and replies for those that have exited.
#pragma once

#include <bitset>
#include <set>

#include "adapter/cm/port_table.hpp"
#include "fabric/daemon/network.hpp"
#include "fabric/shared_state.hpp"

namespace urnic::daemon {

class CmRouter {
 public:
  cm::PortTable& ports() { return ports_; }
  size_t listeners() const { return ports_.listening_slots().size(); }

  void add_client(Slot slot) { has_client_.set(raw(slot)); }
  // Frees the process's ports.
  void remove_client(Slot slot);
  // Sends the DREQs, REJs and DREPs that an exited process owes its peers.
  static void send_exit_messages(const fabric::SharedStateView& shared_state, Network& network);

  // Returns false if the packet is not a CM MAD.
  bool route(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes,
             Network& network);

 private:
  bool is_first_local_request(const cm::Message& message, const Origin& origin);

  cm::PortTable ports_;
  std::set<uint32_t> ignored_requests_;  // The REQs that were ignored once, by their ids.
  std::bitset<256> has_client_;
};

}  // namespace urnic::daemon
