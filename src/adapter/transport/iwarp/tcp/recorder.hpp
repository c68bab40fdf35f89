// Records one TCP connection in a capture. A socket does not show its segments, so these are made
// up: a handshake, and then one for each MPA frame or FPDU.
#pragma once

#include "adapter/diagnostics/trace/capture.hpp"

namespace urnic::tcp {

class Recorder {
 public:
  // `flow` runs from this side to the peer.
  Recorder(trace::Capture& capture, const protocol::Flow& flow, bool is_caller);

  void sent(ConstBytes frame) { add(ours_, theirs_, frame, protocol::tcp_push); }
  void received(ConstBytes frame);
  // `flag` is tcp_fin or tcp_reset.
  void sent_end(uint8_t flag) { add(ours_, theirs_, {}, flag); }
  void received_end(uint8_t flag);

 private:
  struct Direction {
    protocol::Flow flow;
    uint32_t sequence = 1;
    bool is_recorded_here = true;
  };

  void ask_whether_peer_records();
  void add(Direction& from, const Direction& to, ConstBytes payload, uint8_t flags);
  void add_handshake(const Direction& caller, const Direction& listener);

  trace::Capture& capture_;
  Direction ours_;
  Direction theirs_;
  const Direction& caller_;
  bool knows_peer_ = false;
};

}  // namespace urnic::tcp
