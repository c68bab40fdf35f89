// Parses packets and FPDUs of which only the front was kept, with the adapter's own parsers.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Decoded {
  protocol::Packet packet;  // Its payload has the right size, but not the right bytes.
  Step step;                // It has no time yet, and its PSN is not widened.
  ConstBytes headers;
};

// `front` is the start of a packet of `size` bytes. Missing fields read as zero.
std::optional<Decoded> decode(ConstBytes front, size_t size);

// Returns the request that a packet's stored headers describe.
Request request_of(const Recording& recording, const Step& step);

// Returns whether a compare-and-swap matched, if its request and its answer show that.
std::optional<bool> has_swapped(const Recording& recording, const Op& op);

// `front` starts at an FPDU's length field. Both return nothing unless its headers are complete and
// valid.
std::optional<protocol::Fpdu> parse_front(ConstBytes front);
// The step has no time yet. Its headers, and any that a Terminate quotes, go into `recording`.
std::optional<Step> decode_fpdu(Recording& recording, ConstBytes front);

// Only a Terminate has a payload, which is valid until `recording` stores more headers. The cause
// is decoded as the adapter decodes it.
protocol::Fpdu fpdu_of(const Recording& recording, const Step& step);

}  // namespace urnic::view
