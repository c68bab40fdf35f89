#include "adapter/transport/direct/engine/inbound.hpp"

#include "adapter/core/short_path.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::direct {
namespace {

using core::failed;
using core::Failure;
using Kind = ResponseHeader::Kind;

// One call ends soon enough for the program to post more receives, and for other channels to run.
constexpr unsigned budget_messages = 32;
constexpr size_t budget_bytes = 64 * 1024;

// Zeroes if the payload is too short.
template <typename Value>
Value read_front(ConstBytes payload) {
  Value value{};
  if (payload.size() >= sizeof value) std::memcpy(&value, payload.data(), sizeof value);
  return value;
}

uint32_t result_bytes(Operation operation, ConstBytes payload) {
  if (is_atomic(operation)) return sizeof(uint64_t);
  if (operation != Operation::read) return 0;
  return std::min(read_front<Extent>(payload).size, max_payload_bytes);
}

}  // namespace

InboundChannel::InboundChannel(core::Nic& nic, Slot requester, std::unique_ptr<PeerProcess> peer)
    : nic_(nic),
      requester_(requester),
      end_(ChannelEnd::Side::responder, std::move(peer)),
      requests_(end_.memory().requests),
      responses_(end_.memory().responses) {}

[[gnu::always_inline]] inline bool InboundChannel::serve_short(const Message& message) {
  const RequestHeader& header = message.header;
  if (header.position != Position::only || header.operation > Operation::write ||
      header.tag_kind > Tag::immediate || (header.flags & ~RequestHeader::solicited) != 0 ||
      skipping_[header.source]) [[unlikely]] {
    return false;
  }
  core::QueuePair* qp = nic_.at(header.target);
  if (qp == nullptr || qp->short_peer() != qpn_at(requester_, header.source)) [[unlikely]]
    return false;
  const Request request{.operation = header.operation,
                        .tag_kind = header.tag_kind,
                        .solicited = header.flags != 0,
                        .tag = header.tag,
                        .length = header.length,
                        .rkey = header.rkey,
                        .address = header.address};
  if (!qp->responder().deliver_short(request, message.payload)) [[unlikely]]
    return false;
  nic_.counters.add(core::Counter::direct_requests_served);
  return true;
}

bool InboundChannel::serve_some() {
  unsigned served = 0;
  moved_bytes_ = 0;
  do {
    const Message message = requests_.peek();
    if (!serve_short(message) && !serve(Message(message))) break;
    moved_bytes_ += message.payload.size();
    requests_.pop();
  } while (++served < budget_messages && moved_bytes_ < budget_bytes && requests_.has_message());
  if (served == 0) return false;
  requests_.acknowledge();
  end_.ring();
  return true;
}

bool InboundChannel::serve(const Message& message) {
  const RequestHeader& header = message.header;
  const bool restarts = (header.flags & RequestHeader::restarts) != 0;
  if (skipping_[header.source] && !restarts) return true;

  const uint32_t size = result_bytes(header.operation, message.payload);
  std::optional<Bytes> result = responses_.reserve(size);
  if (!result) {
    responses_.reclaim(responses_.read_consumed());
    result = responses_.reserve(size);
    if (!result) return false;
  }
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
  std::optional<Request> request = request_in(header);
  const Failure failure =
      request ? answer(*qp, *request, message, *result) : Failure::malformed_request;
  if (!failed(failure)) return true;

  qp->responder().refuse(failure, request.value_or(Request{}), header.position,
                         message.payload.size(), [&] {
                           if (is_reliable(qp->service()))
                             refuse(header, Kind::refusal, failure, qp->attributes().min_rnr_timer);
                         });
  return true;
}

Failure InboundChannel::answer(core::QueuePair& qp, Request& request, const Message& message,
                               Bytes result) {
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
    moved_bytes_ += result.size();
  } else if (is_atomic(request.operation)) {
    const auto operands = read_front<Operands>(message.payload);
    request.operand = operands.operand;
    request.compare = operands.compare;
    failure = responder.execute(request, {}, original);
    copy_bytes(result.data(), bytes_of(original));
  } else {
    return responder.execute(request, message.payload, original);
  }
  if (!failed(failure)) {
    responses_.publish({requests_.position(), Kind::result, failure, 0},
                       static_cast<uint32_t>(result.size()));
  }
  return failure;
}

Failure InboundChannel::fetch(core::QueuePair& qp, const Request& request, const Message& message) {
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

  const CopyResult result = [&] {
    const ChannelEnd::CopyGuard guard(end_);
    // Once the sending QP has stopped, its program may reuse the buffers.
    const fabric::PublishedQp& sender = end_.shared_state()->qps[message.header.source];
    Remote source;
    const bool is_there = sender.is_connected_to(qp.number()) &&
                          !failed(core::KeyView(end_.shared_state()->keys.data())
                                      .translate_local(sender.domain, 0, sges, extent.offset,
                                                       extent.size, source.segments));
    return is_there ? end_.copy(Direction::read, target, source) : CopyResult::failed;
  }();
  if (result != CopyResult::copied) {
    refuse(message.header,
           result == CopyResult::forbidden ? Kind::fetch_forbidden : Kind::fetch_failed);
    return Failure::none;
  }
  moved_bytes_ += extent.size;
  nic_.counters.add(core::Counter::direct_single_copy_bytes, extent.size);
  return qp.responder().commit(request, position, extent.size);
}

void InboundChannel::refuse(const RequestHeader& request, Kind kind, Failure failure,
                            uint8_t rnr_timer) {
  skipping_[request.source] = true;
  responses_.publish({requests_.position(), kind, failure, rnr_timer}, 0);
}

}  // namespace urnic::direct
