// Why a request failed, from what its requester and its responder saw.
#pragma once

#include "adapter/core/observers.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/peer.hpp"

namespace urnic::explain {

// For a failure in the requester's own SGEs, lengths and windows.
void explain_local_error(const core::QueuePair& qp, const core::SendWqe& wqe, core::Failure failure,
                         Explanation& explanation);

core::ErrorReport make_error_report(const core::QueuePair& qp, const core::Refusal& refusal);

// The two ends of a refused request. Either status is null if that end is on another host.
struct Ends {
  const core::QpStatus* requester;
  const core::QpStatus* responder;
  std::string owner;  // Names the responder's process, unless it is this one.
  const FieldNames& fields;
};

// Both ends give the same explanation. A responder on the wire may know only the start of
// `request`.
void explain_refusal(const core::ErrorReport& error_report, const Request& request,
                     bool length_is_final, const Ends& ends, Explanation& explanation);

// Returns false, and adds nothing, unless this is the READ with which UCX fences.
bool explain_keyless_fence(const Request& request, Explanation& explanation);
// Adds the two path MTUs if they differ.
void compare_mtus(const Ends& ends, Explanation& explanation);

}  // namespace urnic::explain
