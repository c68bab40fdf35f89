// The one table of what can go wrong with a request or a connection, on any path.
#pragma once

#include <infiniband/verbs.h>

#include <span>
#include <string_view>

#include "base/bytes.hpp"

namespace urnic::core {

// A failed completion's vendor_err holds this number, so rows are only ever added at the end.
enum class Failure : uint8_t {
  none,
  flushed,
  lkey_unknown,
  lkey_wrong_domain,
  lkey_out_of_bounds,
  lkey_lacks_right,
  local_memory_gone,
  bad_length,
  bad_bind,
  bad_local_invalidate,
  retries_exceeded,
  rnr_retries_exceeded,
  bad_response,
  no_receive,
  rkey_unknown,
  rkey_wrong_domain,
  rkey_out_of_bounds,
  rkey_lacks_right,
  remote_memory_gone,
  qp_lacks_right,
  misaligned_atomic,
  receive_too_small,
  receive_key_refused,
  receive_memory_gone,
  malformed_request,
  too_many_reads,
  bad_remote_invalidate,
  no_such_srq,
  flush_failed,
  peer_invalid_request,
  peer_access_error,
  peer_operation_error,
  injected,
  feature_missing,
  wrong_qkey,
  no_such_qp,
  cq_overrun,
  no_route,
  no_listener,
  connection_rejected,
  connection_mtu,
  connection_abandoned,
  connection_refused,
  connection_unanswered,
  unexpected_send,
  read_target_lacks_right,
  stream_damaged,
  stream_ended,
  passive_side_sent_first,
  needs_cm,
  port_closed,
  stream_rejected,
  handshake_unanswered,
  handshake_failed,
  read_depth_zero,
  no_neighbour,
  disconnect_unanswered,
};

// The NAK that a responder sends. The values of the fatal ones are their codes in the AETH.
enum class Nak : uint8_t { none, invalid_request, remote_access, remote_operation, not_ready };

// The block of the adapter that notices a failure.
enum class Block : uint8_t {
  descriptor_rings,
  qp_table,
  key_table,
  dma_engine,
  completion_queue,
  retry_timer,
  rx_parser,
};

// What a failure puts into the error state, on a reliable connection.
enum class Scope : uint8_t { nothing, message, requester, both_qps, completion_queue, connecting };

struct FailureRow {
  Failure failure;
  Block block;
  ibv_wc_status requester_status;
  Nak nak;
  ibv_wc_status receiver_status;  // Of the receive that the request had taken, if any.
  std::string_view cause;
  Scope scope;
  std::string_view fix{};
  std::string_view event{};  // What the program sees, if that is no completion.
  // In place of `fix`, where the connection manager sets the QP's attributes.
  std::string_view cm_fix{};
};

std::span<const FailureRow> failure_table();

inline const FailureRow& row_of(Failure failure) { return failure_table()[raw(failure)]; }

constexpr bool failed(Failure failure) { return failure != Failure::none; }

// Whether a responder can report this failure. It accepts any number that a peer has written.
inline bool is_a_refusal(Failure failure) {
  return raw(failure) < failure_table().size() && row_of(failure).nak != Nak::none;
}

// The failure for a NAK from another host, which carries no more than its code.
Failure failure_of(Nak nak);

}  // namespace urnic::core
