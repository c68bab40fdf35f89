// Infers from the observed packets what happened at an end that has no trace.
#pragma once

#include "tools/view/analysis/request_flow.hpp"

namespace urnic::view {

// Adds steps for the requests that are missing from the PSN sequence, and for the waits before
// retransmissions. A capture, unlike a trace, may lack a packet that was delivered.
void infer_missing_requests(RequestFlow& flow, Service service, bool is_capture);

// Finds the packets with a wrong ICRC that the conversation shows to have been delivered.
void find_alterations(RequestFlow& flow);

// Marks each request as accepted, duplicate, out of sequence or refused by a reliable responder.
void infer_responder_actions(RequestFlow& flow);

// Adds the missing responses of one READ, and marks those that the requester discarded.
void infer_missing_responses(Op& op, bool is_capture);

}  // namespace urnic::view
