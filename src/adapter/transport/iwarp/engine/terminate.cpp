#include "adapter/transport/iwarp/engine/terminate.hpp"

namespace urnic::iwarp {
namespace {

using core::Failure;
using protocol::TerminateCause;
using enum TerminateCause;

// Soft-iWARP writes the fields of a Terminate from the lowest bit up, which shows in its flags.
TerminateCause cause_in(const protocol::Fpdu& terminate) {
  constexpr uint16_t reversed_flags = 0x0700;
  const uint16_t cause = raw(terminate.cause);
  if ((terminate.quotes & reversed_flags) == 0) return terminate.cause;
  return static_cast<TerminateCause>((cause & 0x0f00) << 4 | (cause & 0xf000) >> 4 |
                                     (cause & 0xff));
}

Failure failure_for(TerminateCause cause, const std::optional<protocol::Fpdu>& offender) {
  if (cause == no_buffer && (!offender || offender->row().queue == protocol::DdpQueue::sends))
    return Failure::unexpected_send;
  if (cause == cannot_invalidate) return Failure::peer_access_error;
  switch (raw(cause) >> 8) {
    case raw(source_stag_invalid) >> 8:
    case raw(stag_invalid) >> 8: return Failure::peer_access_error;
    case raw(unexpected_opcode) >> 8:
    case raw(bad_queue) >> 8: return Failure::peer_invalid_request;
    case raw(bad_crc) >> 8: return Failure::stream_damaged;
    default: return Failure::peer_operation_error;
  }
}

}  // namespace

// DDP reports errors in a tagged segment's sink, and RDMAP those in a Read's or an atomic's source.
TerminateCause cause_for(Failure failure, const protocol::Fpdu& offender) {
  const bool is_tagged = offender.row().is_tagged();
  switch (failure) {
    case Failure::rkey_unknown:
    case Failure::remote_memory_gone: return is_tagged ? stag_invalid : source_stag_invalid;
    case Failure::rkey_wrong_domain: return is_tagged ? stag_of_another : source_stag_of_another;
    case Failure::rkey_out_of_bounds: return is_tagged ? out_of_bounds : source_out_of_bounds;
    case Failure::rkey_lacks_right: return right_missing;
    case Failure::unexpected_send:
    case Failure::too_many_reads: return no_buffer;
    case Failure::receive_too_small: return too_long;
    case Failure::bad_remote_invalidate: return cannot_invalidate;
    case Failure::feature_missing: return unexpected_opcode;
    default:
      return row_of(failure).nak == core::Nak::invalid_request ? stream_catastrophe
                                                               : local_catastrophe;
  }
}

protocol::Fpdu terminate_for(TerminateCause cause, ConstBytes offender) {
  protocol::Fpdu terminate{.opcode = protocol::Rdmap::terminate, .cause = cause};
  protocol::Fpdu parsed;
  if (TerminateCause error{}; !protocol::parse_fpdu(offender, parsed, error)) return terminate;
  const protocol::RdmapRow& row = parsed.row();
  const bool has_own_header = row.queue == protocol::DdpQueue::reads;
  terminate.quotes = protocol::Fpdu::quotes_ddp_header;
  if (has_own_header) terminate.quotes |= protocol::Fpdu::quotes_rdmap_header;
  terminate.payload = offender.first(row.header_bytes() - (has_own_header ? 0 : row.own_bytes));
  return terminate;
}

Termination::Termination(const protocol::Fpdu& terminate) : cause(cause_in(terminate)) {
  // Headers that the Terminate leaves out read as zero.
  std::array<std::byte, protocol::max_fpdu_header_bytes> quote{};
  copy_bytes(quote.data(),
             terminate.payload.first(std::min(terminate.payload.size(), quote.size())));
  protocol::Fpdu parsed;
  if (TerminateCause error{}; protocol::parse_fpdu(quote, parsed, error)) {
    parsed.payload = {};
    offender = parsed;
    offender_payload_bytes = protocol::fpdu_length_bytes +
                             protocol::segment_bytes_at(quote.data()) - parsed.row().header_bytes();
  }
  failure = failure_for(cause, offender);
}

}  // namespace urnic::iwarp
