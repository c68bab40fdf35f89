#include "nic/failure.hpp"

#include <array>

namespace urnic::nic {
namespace {

using enum Block;
using F = Failure;

constexpr FailureRow at_requester(Failure failure, Block block, ibv_wc_status status,
                                  std::string_view cause) {
  return {failure, block, status, Nak::none, status, cause};
}

constexpr FailureRow at_responder(Failure failure, Block block, Nak nak,
                                  ibv_wc_status receiver_status, std::string_view cause) {
  constexpr std::array status_by_nak{IBV_WC_SUCCESS, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR,
                                     IBV_WC_REM_OP_ERR, IBV_WC_RNR_RETRY_EXC_ERR};
  return {failure, block, status_by_nak[raw(nak)], nak, receiver_status, cause};
}

constexpr FailureRow access_refused(Failure failure, Block block, std::string_view cause) {
  return at_responder(failure, block, Nak::remote_access, IBV_WC_LOC_ACCESS_ERR, cause);
}

constexpr FailureRow request_refused(Failure failure, Block block, std::string_view cause) {
  return at_responder(failure, block, Nak::invalid_request, IBV_WC_REM_INV_REQ_ERR, cause);
}

constexpr std::array rows{
    at_requester(F::none, completion_queue, IBV_WC_SUCCESS, "nothing failed"),
    at_requester(F::flushed, qp_table, IBV_WC_WR_FLUSH_ERR, "the QP was already in error"),
    at_requester(F::lkey_unknown, key_table, IBV_WC_LOC_PROT_ERR, "an lkey names no region"),
    at_requester(F::lkey_wrong_domain, key_table, IBV_WC_LOC_PROT_ERR,
                 "an SGE's region is in another protection domain than the QP"),
    at_requester(F::lkey_out_of_bounds, key_table, IBV_WC_LOC_PROT_ERR,
                 "an SGE reaches outside its region"),
    at_requester(F::lkey_lacks_right, key_table, IBV_WC_LOC_PROT_ERR,
                 "a response would land in a region without IBV_ACCESS_LOCAL_WRITE"),
    at_requester(F::local_memory_gone, dma_engine, IBV_WC_LOC_PROT_ERR,
                 "an SGE's memory was unmapped or protected while it was registered"),
    at_requester(F::bad_length, descriptor_rings, IBV_WC_LOC_LEN_ERR,
                 "the length is over 2 GiB, over the MTU for a datagram, or not 8 for an atomic"),
    at_requester(F::bad_bind, key_table, IBV_WC_MW_BIND_ERR, "the window cannot be bound so"),
    at_requester(F::bad_local_invalidate, key_table, IBV_WC_MW_BIND_ERR,
                 "the key to invalidate names no type 2 window of this domain"),
    at_requester(F::retries_exceeded, retry_timer, IBV_WC_RETRY_EXC_ERR, "the peer never answered"),
    at_requester(F::rnr_retries_exceeded, retry_timer, IBV_WC_RNR_RETRY_EXC_ERR,
                 "the peer had no receive posted, each time that it was asked"),
    at_requester(F::bad_response, rx_parser, IBV_WC_BAD_RESP_ERR,
                 "the peer's response does not fit the request"),
    at_responder(F::no_receive, descriptor_rings, Nak::not_ready, IBV_WC_SUCCESS,
                 "no receive is posted"),
    access_refused(F::rkey_unknown, key_table, "the rkey names no region or window"),
    access_refused(F::rkey_wrong_domain, key_table,
                   "the rkey belongs to another protection domain, or is bound to another QP"),
    access_refused(F::rkey_out_of_bounds, key_table, "the range reaches outside the rkey's region"),
    access_refused(F::rkey_lacks_right, key_table, "the rkey's region does not grant this access"),
    access_refused(F::remote_memory_gone, dma_engine,
                   "the rkey's memory was unmapped or protected while it was registered"),
    request_refused(F::qp_lacks_right, qp_table,
                    "the responder's qp_access_flags do not grant this access"),
    request_refused(F::misaligned_atomic, dma_engine, "the address is not a multiple of 8"),
    at_responder(F::receive_too_small, descriptor_rings, Nak::invalid_request, IBV_WC_LOC_LEN_ERR,
                 "the message is longer than the receive buffer"),
    at_responder(F::receive_key_refused, key_table, Nak::remote_operation, IBV_WC_LOC_PROT_ERR,
                 "an SGE of the receive has a bad lkey, range, domain or right"),
    at_responder(F::receive_memory_gone, dma_engine, Nak::remote_operation, IBV_WC_LOC_PROT_ERR,
                 "the receive buffer was unmapped or protected while it was registered"),
    request_refused(F::malformed_request, rx_parser,
                    "a packet's opcode or length does not fit its message or the path MTU"),
    request_refused(F::too_many_reads, rx_parser,
                    "more READs are outstanding than the responder's max_dest_rd_atomic"),
    request_refused(F::bad_remote_invalidate, key_table,
                    "the key to invalidate names no type 2 window of the responder's QP"),
    request_refused(F::no_such_srq, qp_table, "the XRC domain has no SRQ with that number"),
    at_responder(F::flush_failed, dma_engine, Nak::remote_operation, IBV_WC_GENERAL_ERR,
                 "the range could not be written to its file"),
    at_requester(F::peer_invalid_request, rx_parser, IBV_WC_REM_INV_REQ_ERR,
                 "the peer found the request invalid"),
    at_requester(F::peer_access_error, rx_parser, IBV_WC_REM_ACCESS_ERR,
                 "the peer refused the rkey, the range or the access"),
    at_requester(F::peer_operation_error, rx_parser, IBV_WC_REM_OP_ERR,
                 "the peer could not carry the request out"),
    at_requester(F::injected, descriptor_rings, IBV_WC_GENERAL_ERR,
                 "--faults asked for this request to fail"),
};

static_assert([] {
  for (size_t index = 0; index < rows.size(); ++index) {
    if (raw(rows[index].failure) != index) return false;
  }
  return true;
}());

}  // namespace

std::span<const FailureRow> failure_table() { return rows; }

Failure failure_of(Nak nak) {
  switch (nak) {
    case Nak::invalid_request: return F::peer_invalid_request;
    case Nak::remote_access: return F::peer_access_error;
    case Nak::remote_operation: return F::peer_operation_error;
    default: return F::bad_response;
  }
}

}  // namespace urnic::nic
