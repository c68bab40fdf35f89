// Records one TCP connection in a capture. A socket does not show its segments, so these are
// synthesised: a handshake, and then one for each MPA frame or FPDU.
#pragma once

#include "adapter/diagnostics/trace/capture.hpp"

namespace urnic::tcp {

class Recorder {
 public:
  // `flow` runs from this side to the peer.
  Recorder(trace::Capture& capture, const protocol::Flow& flow, bool is_active);

  // The end of a stream has no frame, and the flag tcp_fin or tcp_reset.
  void sent(ConstBytes frame, uint8_t flag = protocol::tcp_push) {
    add(ours_, theirs_, frame, flag);
  }
  void received(ConstBytes frame, uint8_t flag = protocol::tcp_push);

 private:
  struct Direction {
    protocol::Flow flow;
    uint32_t sequence = 1;
    bool is_recorded_here = true;
  };

  void add(Direction& from, const Direction& to, ConstBytes payload, uint8_t flags);

  trace::Capture& capture_;
  Direction ours_;
  Direction theirs_;
  const Direction& active_side_;
  bool knows_peer_ = false;
};

}  // namespace urnic::tcp
