// The content of the connection manager's messages, in words.
#pragma once

#include "protocol/cm_message.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

// So much of a CM packet is stored. It reaches to the addresses in a REQ's private data.
inline constexpr size_t stored_cm_bytes = 220;

// `front` is the start of a CM packet. The bytes that it lacks read as `filler`.
std::optional<protocol::CmMessage> parse_cm_front(ConstBytes front, std::byte filler = {});

struct CmField {
  std::string_view name;
  std::string value;
};

// Leaves out the fields that were not recorded.
std::vector<CmField> cm_fields(const Recording& recording, const Step& step);

// `reason` is that of a REJ, or with Work::resolve the status of a SIDR REP.
std::string_view rejection_name(Work work, uint16_t reason);

}  // namespace urnic::view
