#include "adapter/transport/iwarp/tcp/recorder.hpp"

namespace urnic::tcp {

Recorder::Recorder(trace::Capture& capture, const protocol::Flow& flow, bool is_active)
    : capture_(capture),
      ours_{flow},
      theirs_{{flow.destination, flow.source, flow.destination_port, flow.source_port}},
      active_side_(is_active ? ours_ : theirs_) {
  capture.announce_sender(flow);
}

void Recorder::received(ConstBytes frame, uint8_t flag) {
  if (!std::exchange(knows_peer_, true)) {
    theirs_.is_recorded_here = !capture_.sender_records(theirs_.flow);
  }
  add(theirs_, ours_, frame, flag);
}

void Recorder::add(Direction& from, const Direction& to, ConstBytes payload, uint8_t flags) {
  constexpr size_t max_payload_bytes = 65000;
  const bool opens = &from == &active_side_ && from.sequence == 1 && to.sequence == 1;
  if (opens && from.is_recorded_here && !payload.empty()) {
    capture_.record_tcp(from.flow, {0, 0, protocol::tcp_syn}, {});
    capture_.record_tcp(to.flow, {0, 1, protocol::tcp_syn | protocol::tcp_ack}, {});
    capture_.record_tcp(from.flow, {1, 1, protocol::tcp_ack}, {});
  }
  do {
    const ConstBytes part = payload.first(std::min(payload.size(), max_payload_bytes));
    if (from.is_recorded_here) {
      capture_.record_tcp(
          from.flow, {from.sequence, to.sequence, static_cast<uint8_t>(flags | protocol::tcp_ack)},
          part);
    }
    from.sequence += static_cast<uint32_t>(part.size()) + (flags == protocol::tcp_fin ? 1 : 0);
    payload = payload.subspan(part.size());
  } while (!payload.empty());
}

}  // namespace urnic::tcp
