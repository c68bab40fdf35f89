// Parses packets of which only the front was kept, with the adapter's own parser.
#pragma once

#include "view/story.hpp"

namespace urnic::view {

struct Decoded {
  wire::Packet packet;  // Its payload has the right size, but not the right bytes.
  Step step;            // Without a time, and with the PSN's 24 bits.
  ConstBytes headers;
};

// `front` is the start of a packet of `size` bytes. Missing fields read as zero.
std::optional<Decoded> decode(ConstBytes front, size_t size);

// The request in the headers of a packet's step.
Request request_of(const Story& story, const Step& step);

}  // namespace urnic::view
