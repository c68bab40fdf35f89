#include "adapter/transport/iwarp/engine/responder.hpp"

#include "adapter/transport/iwarp/engine/terminate.hpp"

namespace urnic::iwarp {
namespace {

using core::failed;
using core::Failure;
using protocol::Fpdu;
using protocol::Rdmap;

// Verbs has no masked atomics.
bool is_plain_atomic(const Fpdu& fpdu) {
  if (fpdu.atomic_kind == Fpdu::fetch_add) return fpdu.operand_mask == 0;
  return fpdu.atomic_kind == Fpdu::compare_swap && fpdu.operand_mask == UINT64_MAX &&
         fpdu.compare_mask == UINT64_MAX;
}

bool is_empty_send_or_write(const Fpdu& fpdu) {
  return (fpdu.opcode == Rdmap::send || fpdu.opcode == Rdmap::write) && fpdu.is_last &&
         fpdu.payload.empty();
}

}  // namespace

bool Responder::receive(const Fpdu& fpdu) {
  Request request = protocol::request_in(fpdu, fpdu.payload.size());
  if (framer_.is_short &&
      (request.tag_kind != Tag::none || !qp_.responder().stays_in_shard(request)))
    return false;
  qp_.note_arrival();
  if (std::exchange(expects_ready_message_, false) && is_empty_send_or_write(fpdu)) return true;

  Position position = Position::only;
  Failure failure = Failure::none;
  if (fpdu.opcode == Rdmap::write) {
    failure = take_write(fpdu, request);
  } else if (request.tag_kind == Tag::immediate) {
    failure = take_immediate(request);
  } else if (request.operation == Operation::send) {
    request.length = 0;
    position = position_of(!qp_.responder().in_message(), fpdu.is_last);
    failure = take_send(fpdu, request, position);
  } else {
    failure = take_read_or_atomic(fpdu, request);
  }
  if (failed(failure)) return refuse(failure, fpdu, request, position);
  if (fpdu.is_last && request.tag_kind != Tag::immediate)
    qp_.count(core::Counter::wire_requests_served);
  return true;
}

Failure Responder::take_send(const Fpdu& fpdu, const Request& request, Position position) {
  if (fpdu.offset != send_bytes_) return Failure::malformed_request;
  const Failure failure = qp_.responder().deliver(request, position, fpdu.payload);
  if (failed(failure)) return failure;
  send_bytes_ = fpdu.is_last ? 0 : send_bytes_ + static_cast<uint32_t>(fpdu.payload.size());
  write_bytes_ = 0;
  return Failure::none;
}

// A segment does not say how long its Write is, so each is checked and lands by itself.
Failure Responder::take_write(const Fpdu& fpdu, const Request& request) {
  const Failure failure = qp_.responder().deliver(request, Position::only, fpdu.payload);
  if (failed(failure)) return failure;
  if (!std::exchange(in_write_, !fpdu.is_last)) write_bytes_ = 0;
  write_bytes_ += request.length;
  return Failure::none;
}

Failure Responder::take_immediate(const Request& request) {
  core::Segments nothing;
  const Failure failure = qp_.responder().admit(request, Position::only, 0, nothing);
  if (failed(failure)) return failure;
  return qp_.responder().commit(request, Position::only, std::exchange(write_bytes_, 0));
}

Failure Responder::take_read_or_atomic(Fpdu fpdu, const Request& request) {
  Failure failure = qp_.responder().admit_read_or_atomic(pending_responses_.size());
  if (failed(failure)) return failure;
  failure = Failure::malformed_request;
  if (request.operation == Operation::read) {
    // This checks the whole range, before anything that follows it is done.
    failure = qp_.responder().read(request, request.length, {});
  } else if (is_plain_atomic(fpdu)) {
    failure = qp_.responder().execute(request, {}, fpdu.operand);
  }
  if (!failed(failure)) pending_responses_.push_back(fpdu);
  return failure;
}

bool Responder::send_next() {
  const Fpdu& read_request = pending_responses_.front();
  if (read_request.opcode == Rdmap::atomic_request) {
    framer_.add({.opcode = Rdmap::atomic_response,
                 .request_id = read_request.request_id,
                 .operand = read_request.operand});
    pending_responses_.pop_front();
    return true;
  }
  const Request request = protocol::request_in(read_request, 0);
  const uint32_t size = std::min(request.length - sent_bytes_, framer_.max_payload_bytes());
  const bool is_last = sent_bytes_ + size == request.length;
  const Bytes payload = framer_.begin({Rdmap::read_response, is_last, read_request.sink_stag,
                                       read_request.sink_offset + sent_bytes_},
                                      size);
  if (!framer_.copy_and_fold(payload, qp_.responder().place_of(request), sent_bytes_)) {
    const Failure failure = qp_.responder().read(request, sent_bytes_, payload);
    if (failed(failure)) return refuse(failure, read_request, request, Position::only);
  }
  framer_.commit();
  sent_bytes_ = is_last ? 0 : sent_bytes_ + size;
  if (is_last) pending_responses_.pop_front();
  return true;
}

bool Responder::refuse(Failure failure, const Fpdu& fpdu, const Request& request,
                       Position position) {
  if (framer_.is_short) return false;
  qp_.responder().refuse(failure, request, position, fpdu.payload.size(), [&] {
    std::array<std::byte, protocol::row_of(Rdmap::atomic_request).header_bytes()> headers{};
    protocol::write_fpdu_headers(fpdu, fpdu.payload.size(), headers.data());
    framer_.add(terminate_for(cause_for(failure, fpdu), headers));
  });
  return true;
}

}  // namespace urnic::iwarp
