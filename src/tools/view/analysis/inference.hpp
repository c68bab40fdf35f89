// Works out from the packets that were seen what must have happened at an end that has no trace.
#pragma once

#include "tools/view/analysis/request_flow.hpp"

namespace urnic::view {

// Adds steps for the requests that gaps in the PSNs tell of, and for the waits before resends.
void infer_missing_requests(Lane& lane, Service service);

// Says of each request what a reliable responder did with it.
void infer_verdicts(Lane& lane);

// Does both for the responses of one READ.
void infer_missing_responses(Op& op);

}  // namespace urnic::view
