#include "adapter/core/failure.hpp"

#include <array>

namespace urnic::core {
namespace {

using enum Block;
using F = Failure;

using Words = std::string_view;

constexpr FailureRow at_requester(Failure failure, Block block, ibv_wc_status status, Words cause,
                                  Words fix = {}) {
  return {failure,
          block,
          status,
          Nak::none,
          status,
          cause,
          failure <= F::flushed ? Scope::nothing : Scope::requester,
          fix};
}

constexpr FailureRow at_responder(Failure failure, Block block, Nak nak,
                                  ibv_wc_status receiver_status, Words cause, Words fix = {}) {
  constexpr std::array status_by_nak{IBV_WC_SUCCESS, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR,
                                     IBV_WC_REM_OP_ERR, IBV_WC_RNR_RETRY_EXC_ERR};
  return {failure,
          block,
          status_by_nak[raw(nak)],
          nak,
          receiver_status,
          cause,
          nak == Nak::not_ready ? Scope::nothing : Scope::both_qps,
          fix};
}

constexpr FailureRow access_refused(Failure failure, Block block, Words cause, Words fix) {
  return at_responder(failure, block, Nak::remote_access, IBV_WC_LOC_ACCESS_ERR, cause, fix);
}

constexpr FailureRow request_refused(Failure failure, Block block, Words cause, Words fix) {
  return at_responder(failure, block, Nak::invalid_request, IBV_WC_REM_INV_REQ_ERR, cause, fix);
}

constexpr FailureRow without_completion(Failure failure, Block block, Scope scope, Words event,
                                        Words cause, Words fix) {
  return {failure, block, IBV_WC_SUCCESS, Nak::none, IBV_WC_SUCCESS, cause, scope, fix, event};
}

constexpr FailureRow in_connecting(Failure failure, Words event, Words cause, Words fix = {}) {
  return without_completion(failure, qp_table, Scope::connecting, event, cause, fix);
}

constexpr FailureRow with_cm_fix(FailureRow row, Words fix) {
  row.cm_fix = fix;
  return row;
}

constexpr Words same_mtu = "give both interfaces the same MTU";
constexpr Words keep_mapped = "keep memory mapped until it is deregistered";

constexpr std::array rows{
    at_requester(F::none, completion_queue, IBV_WC_SUCCESS, "nothing failed"),
    at_requester(F::flushed, qp_table, IBV_WC_WR_FLUSH_ERR, "the QP was already in error"),
    at_requester(F::lkey_unknown, key_table, IBV_WC_LOC_PROT_ERR, "an lkey names no region",
                 "use the lkey of a region that is still registered"),
    at_requester(F::lkey_wrong_domain, key_table, IBV_WC_LOC_PROT_ERR,
                 "an SGE's region is in another protection domain than the QP",
                 "register the memory in the QP's protection domain"),
    at_requester(F::lkey_out_of_bounds, key_table, IBV_WC_LOC_PROT_ERR,
                 "an SGE reaches outside its region",
                 "register the whole buffer, or correct the SGE"),
    at_requester(F::lkey_lacks_right, key_table, IBV_WC_LOC_PROT_ERR,
                 "a response would land in a region without IBV_ACCESS_LOCAL_WRITE",
                 "register the region with IBV_ACCESS_LOCAL_WRITE"),
    at_requester(F::local_memory_gone, dma_engine, IBV_WC_LOC_PROT_ERR,
                 "an SGE's memory was unmapped or protected while it was registered", keep_mapped),
    at_requester(F::bad_length, descriptor_rings, IBV_WC_LOC_LEN_ERR,
                 "the length is over 2 GiB, over the MTU for a datagram, or not 8 for an atomic",
                 "split the message, or give an atomic 8 bytes"),
    at_requester(F::bad_bind, key_table, IBV_WC_MW_BIND_ERR, "the window cannot be bound so",
                 "bind within a region that has IBV_ACCESS_MW_BIND"),
    at_requester(F::bad_local_invalidate, key_table, IBV_WC_MW_BIND_ERR,
                 "the key to invalidate names no type 2 window of this domain"),
    at_requester(F::retries_exceeded, retry_timer, IBV_WC_RETRY_EXC_ERR, "the peer never answered"),
    with_cm_fix(at_requester(F::rnr_retries_exceeded, retry_timer, IBV_WC_RNR_RETRY_EXC_ERR,
                             "the peer had no receive posted, each time that it was asked",
                             "post receives before the peer sends, or set rnr_retry to 7"),
                "post receives before the peer sends, or set rnr_retry_count to 7 in the "
                "receiver's rdma_conn_param"),
    with_cm_fix(at_requester(F::bad_response, rx_parser, IBV_WC_BAD_RESP_ERR,
                             "the peer's response does not fit the request",
                             "give both QPs the same path_mtu"),
                same_mtu),
    at_responder(F::no_receive, descriptor_rings, Nak::not_ready, IBV_WC_SUCCESS,
                 "no receive is posted", "post a receive before the peer sends"),
    access_refused(F::rkey_unknown, key_table, "the rkey names no region or window",
                   "use the rkey that the region has now, and keep it registered"),
    access_refused(F::rkey_wrong_domain, key_table,
                   "the rkey belongs to another protection domain, or is bound to another QP",
                   "register the memory in the responder QP's protection domain"),
    access_refused(F::rkey_out_of_bounds, key_table, "the range reaches outside the rkey's region",
                   "correct the remote address or the length, or register more"),
    access_refused(F::rkey_lacks_right, key_table, "the rkey's region does not grant this access",
                   "add the right where the responder registers the region"),
    access_refused(F::remote_memory_gone, dma_engine,
                   "the rkey's memory was unmapped or protected while it was registered",
                   keep_mapped),
    with_cm_fix(request_refused(F::qp_lacks_right, qp_table,
                                "the responder's qp_access_flags do not grant this access",
                                "add the right to qp_access_flags in the responder's move to INIT"),
                "set responder_resources to 1 or more in the responder's rdma_conn_param"),
    request_refused(F::misaligned_atomic, dma_engine, "the address is not a multiple of 8",
                    "align the word to 8 bytes"),
    at_responder(F::receive_too_small, descriptor_rings, Nak::invalid_request, IBV_WC_LOC_LEN_ERR,
                 "the message is longer than the receive buffer",
                 "post a larger receive, or send less"),
    at_responder(F::receive_key_refused, key_table, Nak::remote_operation, IBV_WC_LOC_PROT_ERR,
                 "an SGE of the receive has a bad lkey, range, domain or right",
                 "receive into a live region that has IBV_ACCESS_LOCAL_WRITE"),
    at_responder(F::receive_memory_gone, dma_engine, Nak::remote_operation, IBV_WC_LOC_PROT_ERR,
                 "the receive buffer was unmapped or protected while it was registered",
                 keep_mapped),
    with_cm_fix(
        request_refused(F::malformed_request, rx_parser,
                        "a packet's opcode or length does not fit its message or the path MTU",
                        "give both QPs the same path_mtu"),
        same_mtu),
    with_cm_fix(request_refused(F::too_many_reads, rx_parser,
                                "more READs and atomics are outstanding than the responder takes",
                                "keep max_rd_atomic within the peer's max_dest_rd_atomic"),
                "in rdma_conn_param, keep initiator_depth within the peer's responder_resources"),
    at_responder(F::bad_remote_invalidate, key_table, Nak::remote_access, IBV_WC_MW_BIND_ERR,
                 "the key to invalidate names no type 2 window of the responder's QP",
                 "invalidate only a window that the responder's QP has bound"),
    request_refused(F::no_such_srq, qp_table, "the XRC domain has no SRQ with that number",
                    "use the number from ibv_get_srq_num"),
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
    request_refused(F::feature_missing, rx_parser,
                    "--without has taken this operation from the responder's adapter",
                    "use only what both adapters have"),
    with_cm_fix(without_completion(F::wrong_qkey, rx_parser, Scope::message, "nothing",
                                   "a datagram's Q_Key is not its QP's",
                                   "send with remote_qkey set to the receiver's qkey"),
                "send with remote_qkey set to the qkey of the event's rdma_ud_param"),
    without_completion(F::no_such_qp, qp_table, Scope::message, "nothing",
                       "no QP with that number is ready to receive",
                       "check the QP number, and send only once the receiver is in RTR"),
    without_completion(F::cq_overrun, completion_queue, Scope::completion_queue, "IBV_EVENT_CQ_ERR",
                       "a completion found its CQ full",
                       "make the CQ as large as all its queues together, or poll sooner"),
    in_connecting(F::no_route, "RDMA_CM_EVENT_ADDR_ERROR", "no device reaches that address"),
    in_connecting(F::no_listener, "RDMA_CM_EVENT_REJECTED, status 8", "nobody listens there",
                  "start the server first, with the same port, user and --fabric"),
    in_connecting(F::connection_rejected, "RDMA_CM_EVENT_REJECTED, status 28",
                  "the peer's program called rdma_reject, destroyed its id, or ended",
                  "look at the peer's own output, and at the event's private data"),
    in_connecting(F::connection_mtu, "RDMA_CM_EVENT_REJECTED, status 26",
                  "the peer's port has a smaller MTU",
                  "give both interfaces the same MTU, or lower this one with --limit max_mtu=N"),
    in_connecting(F::connection_abandoned, "RDMA_CM_EVENT_REJECTED, status 4",
                  "the peer gave up waiting, or ended"),
    in_connecting(F::connection_refused, "RDMA_CM_EVENT_REJECTED",
                  "the peer's connection manager refused, for the reason that the status gives"),
    in_connecting(F::connection_unanswered, "RDMA_CM_EVENT_UNREACHABLE",
                  "nothing answered on the peer's RoCE port",
                  "check that the peer runs with --interface and the same --udp-port, and that no "
                  "firewall drops UDP"),
    at_responder(F::unexpected_send, descriptor_rings, Nak::remote_operation, IBV_WC_GENERAL_ERR,
                 "no receive is posted, and on iWARP that ends the connection",
                 "post receives before rdma_connect or rdma_accept, and keep ahead of the sender"),
    at_requester(
        F::read_target_lacks_right, key_table, IBV_WC_LOC_PROT_ERR,
        "on iWARP the peer writes a READ's response, so its target needs remote write rights",
        "register the READ's target with IBV_ACCESS_REMOTE_WRITE too"),
    without_completion(F::stream_damaged, rx_parser, Scope::both_qps, "IBV_EVENT_QP_FATAL",
                       "an iWARP stream has a wrong CRC or breaks the protocol, and cannot resume",
                       "connect again"),
    without_completion(F::stream_ended, qp_table, Scope::both_qps,
                       "RDMA_CM_EVENT_DISCONNECTED, and flushed requests",
                       "the iWARP peer disconnected, failed or ended, or TCP gave up",
                       "look at the peer's own output"),
    without_completion(F::passive_side_sent_first, qp_table, Scope::nothing, "a request that waits",
                       "on iWARP the side that accepted may send only after the other has, unless "
                       "the two agreed on peer-to-peer mode",
                       "let the side that called rdma_connect send the first message"),
    in_connecting(F::needs_cm, "EINVAL from ibv_modify_qp",
                  "an iWARP QP is a TCP connection, which only the connection manager can make",
                  "connect with rdma_connect and rdma_accept; perftest does so with -R"),
    in_connecting(F::port_closed, "RDMA_CM_EVENT_REJECTED, status -111",
                  "nobody listens on that TCP port",
                  "start the server first, with --transport iwarp and the same port and --fabric"),
    in_connecting(F::stream_rejected, "RDMA_CM_EVENT_REJECTED, status -104",
                  "the iWARP peer's program called rdma_reject, destroyed its id, or ended",
                  "look at the peer's own output, and at the event's private data"),
    in_connecting(F::handshake_unanswered, "RDMA_CM_EVENT_UNREACHABLE, status -110",
                  "TCP did not connect, or no MPA reply came",
                  "check that no firewall drops the port, and that the peer calls rdma_accept"),
    in_connecting(F::handshake_failed, "RDMA_CM_EVENT_CONNECT_ERROR",
                  "TCP failed, or the answer is no MPA reply that urnic can take",
                  "check that the port is an iWARP listener's, and that it needs no markers"),
    with_cm_fix(
        at_requester(F::read_depth_zero, qp_table, IBV_WC_LOC_QP_OP_ERR,
                     "the QP was connected with a depth of 0 for READs and atomics",
                     "set max_rd_atomic here, and max_dest_rd_atomic at the peer, to 1 or more"),
        "in rdma_conn_param, set initiator_depth here and responder_resources at the peer to 1 or "
        "more"),
    in_connecting(F::no_neighbour, "RDMA_CM_EVENT_ADDR_ERROR, status -110",
                  "neither that address nor its gateway answers ARP or neighbour discovery",
                  "check the address, and that its host is up"),
    in_connecting(
        F::disconnect_unanswered, "RDMA_CM_EVENT_DISCONNECTED, status -110",
        "the peer did not answer rdma_disconnect",
        "when the peer gets RDMA_CM_EVENT_DISCONNECTED, it must call rdma_disconnect too, "
        "or destroy its id"),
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

}  // namespace urnic::core
