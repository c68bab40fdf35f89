// Parses packets and FPDUs of which only the front was kept, with the adapter's own parsers.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Decoded {
  protocol::Packet packet;  // Its payload has the right size, but not the right bytes.
  Step step;                // Without a time, and with the PSN's 24 bits.
  ConstBytes headers;
};

// `front` is the start of a packet of `size` bytes. Missing fields read as zero.
std::optional<Decoded> decode(ConstBytes front, size_t size);

// The request in the headers of a packet's step.
Request request_of(const Story& story, const Step& step);

// `front` starts at an FPDU's length. These give nothing unless its headers are whole and sound.
std::optional<protocol::Fpdu> parse_front(ConstBytes front);
// The step has no time yet. Its headers go into the story, with all that a Terminate quotes.
std::optional<Step> decode_fpdu(Story& story, ConstBytes front);

// The payload is empty, but for a Terminate's, which lasts until the story keeps more headers.
// Its cause is what the sender meant, as the adapter reads it.
protocol::Fpdu fpdu_of(const Story& story, const Step& step);

}  // namespace urnic::view
