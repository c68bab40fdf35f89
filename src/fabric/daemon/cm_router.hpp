// QP1: passes each of the connection manager's messages to the process that it is for, and answers
// for those that are gone.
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
  // Tells a dead process's peers.
  static void send_exit_messages(const fabric::SharedStateView& shared_state, Network& network);

  // Returns false if the packet is no message of the connection manager's.
  bool route(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes,
             Network& network);

 private:
  bool is_first_local_request(const cm::Message& message, const Origin& origin);

  cm::PortTable ports_;
  std::set<uint32_t> ignored_requests_;  // Requests, by their ids.
  std::bitset<256> has_client_;
};

}  // namespace urnic::daemon
