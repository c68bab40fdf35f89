// Rebuilds the operations of one iWARP connection from what each end sent. Captures and traces
// both come here.
#pragma once

#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Speaker {
  End end;
  // In the order of the stream. A step that is neither an FPDU nor of the connection's life is an
  // effect of the FPDU before it.
  std::deque<Step> steps{};
  // The requests that its trace tells of, in order. Without them, the FPDUs have to tell.
  std::deque<Op*> fetched{};
};

void rebuild_conversation(Story& story, std::array<Speaker, 2>& speakers);

}  // namespace urnic::view
