// What an explanation can learn about a local peer.
#pragma once

#include "fabric/peer_state.hpp"

namespace urnic::explain {

// The QP at the other end of a connection, as far as it can be seen from here.
struct Peer {
  Qpn number{};
  const fabric::SharedState* shared_state = nullptr;

  bool exists() const {
    return shared_state != nullptr && shared_state->statistics.live_qps[index_of(number)];
  }
  // It was ready to receive once, and has been destroyed or its process has ended.
  bool has_gone() const {
    return shared_state != nullptr && status().state >= IBV_QPS_RTR &&
           !(exists() && shared_state->is_alive());
  }
  const core::QpStatus& status() const { return shared_state->statistics.qps[index_of(number)]; }
  const core::ErrorReport& error_report() const {
    return shared_state->error_reports[index_of(number)];
  }
};

}  // namespace urnic::explain
