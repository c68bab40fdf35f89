// What an explanation may learn of the other processes of this host.
#pragma once

#include "fabric/shared_state.hpp"

namespace urnic::explain {

class Neighbours {
 public:
  // Of the process that has `slot`, or else of one that had it and was known to us; or null.
  virtual const control::Noticeboard* latest_board(Slot slot) = 0;

 protected:
  ~Neighbours() = default;
};

// The QP at the other end of a connection, as far as it can be seen from here.
struct Peer {
  Qpn number{};
  const control::Noticeboard* board = nullptr;

  bool exists() const { return board != nullptr && board->gauges.live_qps[index_of(number)]; }
  // It was ready to receive once, and has been destroyed or its process has ended.
  bool has_come_and_gone() const {
    return board != nullptr && status().state >= IBV_QPS_RTR && !(exists() && board->owner_lives());
  }
  const observe::QpStatus& status() const { return board->gauges.qps[index_of(number)]; }
  const nic::Testimony& testimony() const { return board->testimonies[index_of(number)]; }
};

}  // namespace urnic::explain
