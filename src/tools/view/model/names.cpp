#include "tools/view/model/names.hpp"

#include <algorithm>

#include "adapter/core/names.hpp"
#include "adapter/core/transitions.hpp"
#include "base/text.hpp"
#include "protocol/cm_message.hpp"
#include "tools/view/model/cm_fields.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

std::string_view nak_name(uint8_t code) {
  constexpr std::array<std::string_view, 4> names{
      "sequence error", "invalid request", "remote access error", "remote operational error"};
  return code < names.size() ? names[code] : "unknown code";
}

std::string cause_of_terminate(const Recording& recording, const Op& op, const Step& terminate) {
  const protocol::TerminateCause cause = fpdu_of(recording, terminate).cause;
  const auto refused =
      std::ranges::find_if(op.steps, [](const Step& step) { return step.has(Step::terminated); });
  // A responder's trace gives a more exact cause than its Terminate.
  const bool is_known = refused != op.steps.end() && core::failed(refused->failure);
  const bool had_completed = op.completed != unknown_time && !core::failed(op.failure);
  return base::format("Terminate {:#06x}: {}{}", raw(cause),
                      is_known ? row_of(refused->failure).cause : protocol::words_for(cause),
                      had_completed ? "; its completion showed no error" : "");
}

std::string_view cause_of_close(const Op& op) {
  if (op.work == Work::disconnect) return "the TCP connection was reset";
  const bool was_rejected = std::ranges::any_of(
      op.steps, [](const Step& step) { return step.is(trace::StreamStep::rejection); });
  return was_rejected ? "the MPA reply rejects the connection"
                      : "the TCP connection ended before an MPA reply came";
}

}  // namespace

std::string duration_text(Timestamp duration) {
  auto value = static_cast<double>(duration);
  for (const std::string_view unit : {"ns", "us", "ms"}) {
    if (value < 999.5) return base::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return base::format("{:.2f} s", value);
}

std::string party_name(const Party& party) {
  if (!party.traced) return party.name;
  return base::format("{}[{}]{}{}", party.name, party.pid, party.device.empty() ? "" : "@",
                      party.device);
}

std::string_view state_name(uint8_t state) {
  if (state == trace::qp_destroyed) return "destroyed";
  return state <= IBV_QPS_ERR ? core::name_of(static_cast<ibv_qp_state>(state)) : "unknown";
}

std::string_view status_name(Status status) {
  constexpr std::array<std::string_view, 4> names{"unfinished", "ok", "failed", "flushed"};
  return names[raw(status)];
}

std::string_view event_kind_name(Event::Kind kind) {
  constexpr std::array<std::string_view, 5> names{"state", "explanation", "fault", "failure",
                                                  "packet"};
  return names[raw(kind)];
}

std::string completion_status_name(ibv_wc_status status) {
  return base::format("IBV_WC_{}", core::status_names.at(status));
}

std::string_view service_name(const Recording& recording, const Op& op) {
  if (is_handshake(op.work)) return "CM";
  return recording.is_iwarp(op) ? "iWARP"
                                : explain::name_of(recording.connections[op.connection].service);
}

std::string_view packet_noun(const Recording& recording, const Op& op) {
  return recording.is_iwarp(op) ? "FPDU" : "packet";
}

std::string mpa_parameters(const protocol::MpaFrame& frame) {
  std::string text = base::format("revision {}", frame.revision);
  if (frame.wants_crcs) text += ", CRCs";
  if (frame.wants_markers) text += ", markers";
  if (frame.is_enhanced) text += base::format(", IRD {}, ORD {}", frame.ird, frame.ord);
  return frame.peer_to_peer ? text + ", peer-to-peer" : text;
}

std::string handshake_message_name(const Step& step) {
  constexpr std::array<std::string_view, 5> stream_names{"MPA request", "MPA reply",
                                                         "MPA rejection", "FIN", "RST"};
  if (step.kind == Step::Kind::stream) return std::string(stream_names.at(step.code));
  if (step.kind == Step::Kind::fpdu)
    return base::format("{}{}", step.is_terminate() ? "" : "empty ", step.rdmap().name);
  constexpr std::array<std::string_view, 9> names{"REQ",  "MRA",  "REJ",      "REP",     "RTU",
                                                  "DREQ", "DREP", "SIDR REQ", "SIDR REP"};
  return std::string(
      names.at(static_cast<size_t>(step.value - raw(protocol::CmMessage::Kind::req))));
}

std::string_view work_name(Work work) {
  constexpr std::array<std::string_view, raw(Work::resolve) + 1> names{
      "SEND",  "WRITE", "READ",       "COMPARE SWAP", "FETCH ADD",  "ATOMIC WRITE",
      "FLUSH", "BIND",  "INVALIDATE", "CONNECT",      "DISCONNECT", "RESOLVE"};
  return names[raw(work)];
}

std::string op_name(const Op& op) {
  constexpr std::array<std::string_view, 3> tags{"", " with immediate", " with invalidate"};
  return std::string(work_name(op.work)).append(tags[raw(op.tag)]);
}

std::string packet_name(const Step& packet) {
  if (packet.is_rnr_nak()) return "RNR NAK";
  if (packet.is_nak()) return base::format("NAK ({})", nak_name(packet.syndrome.detail()));
  if (packet.opcode().role == protocol::Role::acknowledge) return "ACK";
  if (packet.has(Step::inferred) && packet.has(Step::truncated)) return "request";
  if (packet.has(Step::inferred) && packet.value > 1) {
    return base::format("{} {}", work_name(work_of(packet.opcode().operation)),
                        packet.is_request() ? "packets" : "responses");
  }
  return std::string(packet.opcode().name);
}

std::string fpdu_name(const Recording& recording, const Step& step) {
  const protocol::RdmapRow& row = step.rdmap();
  return row.is_tagged() || step.is_terminate()
             ? std::string(row.name)
             : base::format("{} MSN {}", row.name, fpdu_of(recording, step).msn);
}

std::string pause_text(const Step& pause) {
  std::string priorities;
  for (int priority = 0; priority < 8; ++priority) {
    if ((pause.code >> priority & 1) != 0)
      priorities += (priorities.empty() ? "" : ", ") + std::to_string(priority);
  }
  return base::format("{} with {} for {}", duration_text(pause.value),
                      counted(pause.bytes, "pause frame"),
                      pause.code == UINT8_MAX ? "every priority" : "priority " + priorities);
}

std::string psn_range(uint64_t first, uint64_t count) {
  if (count <= 1) return base::format("PSN {}", protocol::Psn(first).value());
  return base::format("PSN {}-{}", protocol::Psn(first).value(),
                      protocol::Psn(first + count - 1).value());
}

std::string failure_text(core::Failure failure) {
  const core::FailureRow& row = row_of(failure);
  return base::format("{}: {}", completion_status_name(row.requester_status), row.cause);
}

std::string cause_of(const Recording& recording, const Op& op) {
  const auto terminate = std::ranges::find_if(op.steps, &Step::is_terminate);
  if (terminate != op.steps.end()) return cause_of_terminate(recording, op, *terminate);
  if (is_handshake(op.work) && recording.is_iwarp(op)) return std::string(cause_of_close(op));
  if (is_handshake(op.work) && op.reason == 0)
    return "rejected, for a reason that was not captured";
  if (is_handshake(op.work))
    return base::format("reason {}: {}", op.reason, rejection_name(op.work, op.reason));
  // A responder's trace gives a more exact cause than its NAK.
  for (auto step = op.steps.rbegin(); step != op.steps.rend(); ++step) {
    const bool is_the_cause =
        core::failed(step->failure) && step->side == Side::requester &&
        row_of(step->failure).requester_status == row_of(op.failure).requester_status;
    if (is_the_cause && step->failure != core::Failure::no_receive)
      return failure_text(step->failure);
  }
  return failure_text(op.failure);
}

}  // namespace urnic::view
