// The names and phrases that all outputs share.
#pragma once

#include "protocol/mpa.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

// "1 packet", "2 packets".
std::string counted(uint64_t count, std::string_view noun);
std::string duration_text(Instant duration);

std::string party_name(const Party& party);
std::string_view service_name(Service service);
std::string_view state_name(uint8_t state);
std::string_view status_name(Status status);
std::string_view completion_status_name(ibv_wc_status status);
// "RC", "iWARP" or "CM".
std::string_view service_name(const Story& story, const Op& op);
// "packet" or "FPDU".
std::string_view packet_noun(const Story& story, const Op& op);
// "REQ", "MPA request", "FIN".
std::string handshake_message_name(const Step& step);
// What an MPA frame offers or agrees to: "revision 2, CRCs, IRD 16, ORD 16".
std::string mpa_terms(const protocol::MpaFrame& frame);

// "WRITE", and "WRITE with immediate".
std::string_view work_name(Work work);
std::string op_name(const Op& op);

// Its opcode, or for an acknowledgement what it says: "ACK", "NAK (sequence error)".
std::string packet_name(const Step& packet);
// "Write", "Send MSN 3".
std::string fpdu_name(const Story& story, const Step& step);
std::string psn_range(uint64_t first, uint64_t count);

std::string failure_text(core::Failure failure);
// Of a failed operation.
std::string cause_of(const Story& story, const Op& op);

}  // namespace urnic::view
