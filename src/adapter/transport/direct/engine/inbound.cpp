// The general path of the responder's end. Its short path is in inbound_short.cpp.
#include "adapter/transport/direct/engine/inbound.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::direct {
namespace {

using core::failed;
using core::Failure;
using Kind = ResponseHeader::Kind;

uint32_t result_bytes(Operation operation, ConstBytes payload) {
  if (is_atomic(operation)) return sizeof(uint64_t);
  if (operation != Operation::read) return 0;
  return std::min(read_front<Extent>(payload).size, max_payload_bytes);
}

}  // namespace

InboundChannel::InboundChannel(core::Nic& nic, core::Shard& shard, Slot requester,
                               std::unique_ptr<PeerProcess> peer, uint8_t peer_shard)
    : nic_(nic),
      shard_(shard),
      requester_(requester),
      end_(ChannelEnd::Side::responder, std::move(peer), peer_shard),
      requests_(end_.memory().requests, nic.scheduler),
      first_short_peer_(core::short_peer_of(qpn_at(requester, 0), shard.index)),
      responses_(end_.memory().responses) {}

InboundChannel::Room InboundChannel::reserve_response(uint32_t size) {
  if (const Room room = responses_.reserve(size)) return room;
  responses_.reclaim(responses_.read_consumed());
  return responses_.reserve(size);
}

void InboundChannel::respond(const Room& room, const ResponseHeader& header) {
  responses_.write(room, header);
  responses_.publish(*room.line);
}

bool InboundChannel::serve(const Message& message) {
  const RequestHeader& header = message.header;
  const bool restarts = (header.flags & RequestHeader::restarts) != 0;
  if (skipping_[header.source] && !restarts) return true;

  const uint32_t size = result_bytes(header.operation, message.payload);
  const Room result = reserve_response(size);
  if (!result) return false;
  if (restarts) skipping_[header.source] = false;

  core::QueuePair* qp = nic_.at(header.target);
  if (qp == nullptr || !qp->accepts_requests() || qp->peer() != qpn_at(requester_, header.source) ||
      qp->path().reach != Path::Reach::this_host) {
    refuse(header, Kind::no_such_qp);
    return true;
  }
  trace::piece_taken(qp->number(), requests_.position());
  qp->note_arrival();
  if (closes_message(header.position)) nic_.counters.add(core::Counter::direct_requests_served);
  if (restarts) qp->responder().abandon_message();
  const bool is_valid = is_well_formed(header);
  Request request = is_valid ? request_in(header) : Request{};
  const Failure failure =
      is_valid ? answer(*qp, request, message, result) : Failure::malformed_request;
  if (!failed(failure)) return true;

  qp->responder().refuse(failure, request, header.position, message.payload.size(), [&] {
    if (is_reliable(qp->service()))
      refuse(header, Kind::refusal, failure, qp->attributes().min_rnr_timer);
  });
  return true;
}

Failure InboundChannel::answer(core::QueuePair& qp, Request& request, const Message& message,
                               const Room& room) {
  const Bytes result = room.bytes();
  core::Responder& responder = qp.responder();
  if (!awaits_response(request.operation)) {
    return (message.header.flags & RequestHeader::by_reference) != 0
               ? fetch(qp, request, message)
               : responder.deliver(request, message.header.position, message.payload);
  }
  // Each is answered at once, so none is outstanding.
  Failure failure = responder.admit_read_or_atomic(0);
  if (failed(failure)) return failure;
  uint64_t original = 0;
  if (request.operation == Operation::read) {
    const uint32_t offset = read_front<Extent>(message.payload).offset;
    if (offset + result.size() > request.length) return Failure::malformed_request;
    failure = responder.read(request, offset, result);
    spend(result.size());
  } else if (is_atomic(request.operation)) {
    const auto operands = read_front<Operands>(message.payload);
    request.operand = operands.operand;
    request.compare = operands.compare;
    failure = responder.execute(request, {}, original);
    copy_bytes(result.data(), bytes_of(original));
  } else {
    return responder.execute(request, message.payload, original);
  }
  if (!failed(failure)) respond(room, {requests_.position(), Kind::result, failure, 0});
  return failure;
}

Failure InboundChannel::fetch(core::QueuePair& qp, const Request& request, const Message& message) {
  if (qp.responder().needs_payload()) {
    refuse(message.header, Kind::fetch_failed);
    return Failure::none;
  }
  std::array<ibv_sge, core::limits::sges> storage;
  if (message.payload.size() < sizeof(Extent) ||
      message.payload.size() > sizeof(Extent) + sizeof storage) {
    return Failure::malformed_request;
  }
  const auto extent = read_front<Extent>(message.payload);
  const ConstBytes listed = message.payload.subspan(sizeof extent);
  std::memcpy(storage.data(), listed.data(), listed.size());
  const std::span sges(storage.data(), listed.size() / sizeof(ibv_sge));
  uint64_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  if (uint64_t{extent.offset} + extent.size > length) return Failure::malformed_request;

  const Position position = message.header.position;
  core::Segments target;
  const Failure failure = qp.responder().admit(request, position, extent.size, target);
  if (failed(failure)) return failure;

  const CopyResult result = fetch_bytes(qp, message.header.source, sges, extent, target);
  if (result != CopyResult::copied) {
    refuse(message.header,
           result == CopyResult::forbidden ? Kind::fetch_forbidden : Kind::fetch_failed);
    return Failure::none;
  }
  spend(extent.size);
  nic_.counters.add(core::Counter::direct_single_copy_bytes, extent.size);
  return qp.responder().commit(request, position, extent.size);
}

CopyResult InboundChannel::fetch_bytes(const core::QueuePair& qp, uint16_t source,
                                       std::span<const ibv_sge> sges, Extent extent,
                                       const core::Segments& target) {
  fabric::PeerState& state = end_.shared_state();
  if (!std::ranges::all_of(sges, [&](const ibv_sge& sge) { return state.map(Key{sge.lkey}); }))
    return CopyResult::failed;
  const ChannelEnd::CopyGuard guard(
      end_, {qpn_at(requester_, source), sges.size() == 1 ? Key{sges[0].lkey} : Key{}});
  // Once the sending QP has stopped, its program may reuse the buffers. Its flushed CQEs can be
  // polled while the stop still waits for this copy, so the QP is checked afterwards too.
  const fabric::PublishedQp& sender = state->qps[source];
  Remote remote;
  if (!sender.is_connected_to(qp.number()) ||
      failed(state.keys().translate_local(sender.domain, 0, sges, extent.offset, extent.size,
                                          remote.segments))) {
    return CopyResult::failed;
  }
  const CopyResult result = end_.copy(Direction::read, target, remote);
  return sender.is_connected_to(qp.number()) ? result : CopyResult::failed;
}

void InboundChannel::refuse(const RequestHeader& request, Kind kind, Failure failure,
                            uint8_t rnr_timer) {
  skipping_[request.source] = true;
  first_unrefused_peer_ = 1U << 31;
  respond(responses_.reserve(0), {requests_.position(), kind, failure, rnr_timer});
}

}  // namespace urnic::direct
