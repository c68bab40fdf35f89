// Rebuilds the operations of one iWARP connection from what each end sent, in a capture or a trace.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct IwarpEnd {
  Endpoint end;
  // In stream order. A step that is not an FPDU, MPA frame, FIN or RST is an effect of the FPDU
  // before it.
  std::deque<Step> steps{};
  // The requests in this end's trace, in order. Without a trace they are inferred from the FPDUs.
  std::deque<Op*> fetched{};
};

void rebuild_iwarp_connection(Recording& recording, std::array<IwarpEnd, 2>& ends);

}  // namespace urnic::view
