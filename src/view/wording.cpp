#include "view/wording.hpp"

#include "base/text.hpp"
#include "nic/transitions.hpp"
#include "wire/cm_message.hpp"

namespace urnic::view {
namespace {

std::string_view nak_name(uint8_t code) {
  constexpr std::array<std::string_view, 4> names{
      "sequence error", "invalid request", "remote access error", "remote operational error"};
  return code < names.size() ? names[code] : "unknown code";
}

std::string_view rejection_name(const Op& op) {
  using Message = wire::CmMessage;
  if (op.work == Work::resolve) {
    return op.reason == Message::sidr_unsupported ? "nobody listens on the port"
                                                  : "the request was refused";
  }
  switch (op.reason) {
    case Message::timed_out: return "the other side waited too long";
    case Message::unknown_connection: return "the connection is unknown";
    case Message::no_listener: return "nobody listens on the port";
    case Message::bad_transport: return "the transport service is not offered";
    case Message::bad_mtu: return "the path MTU is not supported";
    case Message::rejected_by_program: return "the program rejected it";
    default: return "the peer rejected it";
  }
}

}  // namespace

std::string counted(uint64_t count, std::string_view noun) {
  return base::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string duration_text(Instant duration) {
  auto value = static_cast<double>(duration);
  for (const std::string_view unit : {"ns", "us", "ms"}) {
    if (value < 999.5) return base::format("{:.3g} {}", value, unit);
    value /= 1000;
  }
  return base::format("{:.2f} s", value);
}

std::string party_name(const Party& party) {
  return party.traced ? base::format("{}[{}]", party.name, party.pid) : party.name;
}

std::string_view service_name(Service service) {
  constexpr std::array<std::string_view, 4> names{"RC", "UC", "UD", "XRC"};
  return names[raw(service)];
}

std::string_view state_name(uint8_t state) {
  if (state == trace::qp_destroyed) return "destroyed";
  return state <= IBV_QPS_ERR ? nic::name_of(static_cast<ibv_qp_state>(state)) : "unknown";
}

std::string_view status_name(Status status) {
  constexpr std::array<std::string_view, 4> names{"unfinished", "ok", "failed", "flushed"};
  return names[raw(status)];
}

std::string_view completion_status_name(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS: return "IBV_WC_SUCCESS";
    case IBV_WC_LOC_LEN_ERR: return "IBV_WC_LOC_LEN_ERR";
    case IBV_WC_LOC_QP_OP_ERR: return "IBV_WC_LOC_QP_OP_ERR";
    case IBV_WC_LOC_PROT_ERR: return "IBV_WC_LOC_PROT_ERR";
    case IBV_WC_WR_FLUSH_ERR: return "IBV_WC_WR_FLUSH_ERR";
    case IBV_WC_MW_BIND_ERR: return "IBV_WC_MW_BIND_ERR";
    case IBV_WC_BAD_RESP_ERR: return "IBV_WC_BAD_RESP_ERR";
    case IBV_WC_LOC_ACCESS_ERR: return "IBV_WC_LOC_ACCESS_ERR";
    case IBV_WC_REM_INV_REQ_ERR: return "IBV_WC_REM_INV_REQ_ERR";
    case IBV_WC_REM_ACCESS_ERR: return "IBV_WC_REM_ACCESS_ERR";
    case IBV_WC_REM_OP_ERR: return "IBV_WC_REM_OP_ERR";
    case IBV_WC_RETRY_EXC_ERR: return "IBV_WC_RETRY_EXC_ERR";
    case IBV_WC_RNR_RETRY_EXC_ERR: return "IBV_WC_RNR_RETRY_EXC_ERR";
    case IBV_WC_FATAL_ERR: return "IBV_WC_FATAL_ERR";
    default: return "IBV_WC_GENERAL_ERR";
  }
}

std::string_view handshake_message_name(int64_t kind) {
  constexpr std::array<std::string_view, 9> names{"REQ",  "MRA",  "REJ",      "REP",     "RTU",
                                                  "DREQ", "DREP", "SIDR REQ", "SIDR REP"};
  return names.at(static_cast<size_t>(kind - raw(wire::CmMessage::Kind::req)));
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
  if (packet.opcode().role == wire::Role::acknowledge) return "ACK";
  if (packet.has(Step::inferred) && packet.has(Step::cut)) return "request";
  if (packet.has(Step::inferred) && packet.value > 1) {
    return base::format("{} {}", work_name(work_of(packet.opcode().operation)),
                        packet.is_request() ? "packets" : "responses");
  }
  return std::string(packet.opcode().name);
}

std::string psn_range(uint64_t first, uint64_t count) {
  if (count <= 1) return base::format("PSN {}", wire::Psn(first).value());
  return base::format("PSN {}-{}", wire::Psn(first).value(), wire::Psn(first + count - 1).value());
}

std::string failure_text(nic::Failure failure) {
  const nic::FailureRow& row = row_of(failure);
  return base::format("{}: {}", completion_status_name(row.requester_status), row.cause);
}

std::string cause_of(const Op& op) {
  if (is_handshake(op.work) && op.reason == 0)
    return "rejected, for a reason that was not captured";
  if (is_handshake(op.work)) return base::format("reason {}: {}", op.reason, rejection_name(op));
  // A NAK tells the requester less than a traced responder knows.
  for (auto step = op.steps.rbegin(); step != op.steps.rend(); ++step) {
    const bool is_the_cause =
        nic::failed(step->failure) && step->side == Side::requester &&
        row_of(step->failure).requester_status == row_of(op.failure).requester_status;
    if (is_the_cause && step->failure != nic::Failure::no_receive)
      return failure_text(step->failure);
  }
  return failure_text(op.failure);
}

}  // namespace urnic::view
