// The names and phrases that all outputs share.
#pragma once

#include "adapter/diagnostics/explain/explanation.hpp"
#include "protocol/mpa.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

using explain::counted;

std::string duration_text(Timestamp duration);

std::string party_name(const Party& party);
std::string_view state_name(uint8_t state);
std::string_view status_name(Status status);
std::string_view event_kind_name(Event::Kind kind);
std::string completion_status_name(ibv_wc_status status);
// "RC", "iWARP" or "CM".
std::string_view service_name(const Recording& recording, const Op& op);
// "packet" or "FPDU".
std::string_view packet_noun(const Recording& recording, const Op& op);
// "REQ", "MPA request", "FIN".
std::string handshake_message_name(const Step& step);
// What an MPA frame offers or agrees to: "revision 2, CRCs, IRD 16, ORD 16".
std::string mpa_parameters(const protocol::MpaFrame& frame);

// "WRITE", and "WRITE with immediate".
std::string_view work_name(Work work);
std::string op_name(const Op& op);

// The opcode's name, or the kind of acknowledgement: "ACK", "NAK (sequence error)".
std::string packet_name(const Step& packet);
// "Write", "Send MSN 3".
std::string fpdu_name(const Recording& recording, const Step& step);
// "1.2 ms with 3 pause frames for priority 3".
std::string pause_text(const Step& pause);
std::string psn_range(uint64_t first, uint64_t count);

std::string failure_text(core::Failure failure);
// Explains why a failed operation failed.
std::string cause_of(const Recording& recording, const Op& op);

}  // namespace urnic::view
