// Takes batches of requests from the ring. The short path goes from a ring line to the program's
// buffer and its CQ, and declines whatever is unusual, as core/short_path.hpp describes.
#include "adapter/core/short_path.hpp"
#include "adapter/transport/direct/engine/inbound.hpp"
#include "protocol/packet.hpp"

namespace urnic::direct {
namespace {

Family family_in(uint64_t flow) {
  return (flow >> 8 & 1) == raw(Family::ipv4) ? Family::ipv4 : Family::ipv6;
}

// The last four fields of a header, less the flags that any short request may have.
constexpr uint32_t kind_of(Operation operation, Tag tag_kind, Position position, unsigned flags) {
  return std::bit_cast<uint32_t>(
      std::array{raw(operation), raw(tag_kind), raw(position), static_cast<uint8_t>(flags)});
}
[[gnu::always_inline]] inline uint32_t kind_of(const RequestHeader& header) {
  constexpr unsigned any =
      RequestHeader::solicited | RequestHeader::signalled | RequestHeader::acknowledges;
  uint32_t kind = 0;
  std::memcpy(&kind, &bytes_of(header)[offsetof(RequestHeader, operation)], sizeof kind);
  return kind & ~kind_of({}, {}, {}, any);
}

constexpr uint32_t plain_send = kind_of(Operation::send, Tag::none, Position::only, 0);
constexpr uint32_t plain_write = kind_of(Operation::write, Tag::none, Position::only, 0);

bool has_flag(const RequestHeader& header, uint8_t flag) { return (header.flags & flag) != 0; }

}  // namespace

bool InboundChannel::help() {
  if (!end_.help()) return false;
  shard_.counters->add(core::Counter::direct_shared_copies);
  return true;
}

// The requests that a reply acknowledges complete before it does, as on hardware.
[[gnu::always_inline]] inline bool InboundChannel::take_ack() {
  const uint32_t ack = requests_.header().srq_or_ack;
  if (ack == latest_ack_) [[likely]]
    return true;
  if (!has_flag(requests_.header(), RequestHeader::acknowledges) || reverse_ == nullptr)
    return true;
  latest_ack_ = ack;
  return reverse_->on_ack(ack) != Polled::declined;
}

[[gnu::always_inline]] inline core::QueuePair* InboundChannel::short_target(
    const RequestHeader& header) const {
  const uint16_t source = header.source;
  core::QueuePair* qp = nic_.at(header.target);
  if (qp == nullptr) [[unlikely]]
    return nullptr;
  if (qp->short_peer() == first_unrefused_peer_ + source) [[likely]]
    return qp;
  return qp->short_peer() == first_short_peer_ + source && !skipping_[source] ? qp : nullptr;
}

[[gnu::always_inline]] inline bool InboundChannel::deliver_short(ConstBytes payload) {
  const RequestHeader& header = requests_.header();
  const uint32_t kind = kind_of(header);
  if (kind == plain_send) [[likely]] {
    core::QueuePair* qp = short_target(header);
    return qp != nullptr && qp->responder().deliver_short(
                                {.solicited = has_flag(header, RequestHeader::solicited)}, payload);
  }
  if (kind == plain_write) {
    core::QueuePair* qp = short_target(header);
    return qp != nullptr && qp->responder().deliver_short({.operation = Operation::write,
                                                           .length = header.length,
                                                           .rkey = header.rkey,
                                                           .address = header.address},
                                                          payload);
  }
  if (!has_flag(header, RequestHeader::datagram)) return deliver_other_short();
  core::QueuePair* qp = nic_.at(header.target);
  return qp != nullptr && qp->short_peer() == (first_short_peer_ | raw(core::any_ud_qp)) &&
         qp->responder().deliver_short(datagram_in(header, payload));
}

[[gnu::flatten]] bool InboundChannel::deliver_other_short() {
  const RequestHeader header = requests_.header();
  core::QueuePair* qp = short_target(header);
  if (qp == nullptr || header.position != Position::only ||
      has_flag(header, RequestHeader::restarts | RequestHeader::by_reference)) {
    return false;
  }
  const Request request = request_in(header);
  if (request.operation == Operation::read) return read_short(*qp, request);
  return request.operation <= Operation::write && request.tag_kind <= Tag::immediate &&
         qp->responder().deliver_short(request, requests_.payload());
}

bool InboundChannel::read_short(core::QueuePair& qp, const Request& request) {
  const auto extent = read_front<Extent>(requests_.payload());
  if (extent.offset != 0 || extent.size != request.length || extent.size > max_payload_bytes)
    return false;
  const Room room = reserve_response(extent.size);
  if (!room || !qp.responder().read_short(request, room.payload)) return false;
  respond(room, {requests_.position(), ResponseHeader::Kind::result, core::Failure::none, 0});
  spend(extent.size);
  return true;
}

// It is the header that the datagram would have had as a packet.
void InboundChannel::make_route_header(uint64_t flow, uint64_t payload) {
  const Address& address = nic_.addresses[family_in(flow)];
  const Request request{.tag_kind = (payload & 1) != 0 ? Tag::immediate : Tag::none};
  route_header_key_ = {flow, payload};
  route_header_ = protocol::route_header(
      {.source = address,
       .destination = address,
       .traffic_class = static_cast<uint8_t>((flow & ~uint64_t{ecn_mask}) | ecn_capable)},
      protocol::packet_bytes(protocol::request_opcode(Service::ud, request, Position::only),
                             payload >> 1));
}

[[gnu::always_inline]] inline core::Datagram InboundChannel::datagram_in(
    const RequestHeader& header, ConstBytes payload) {
  const bool has_immediate = header.tag_kind != Tag::none;
  const RouteHeaderKey key{header.address, payload.size() << 1 | (has_immediate ? 1 : 0)};
  if (key != route_header_key_) [[unlikely]]
    make_route_header(key.flow, key.payload);
  return {.request = {.tag_kind = has_immediate ? Tag::immediate : Tag::none,
                      .solicited = has_flag(header, RequestHeader::solicited),
                      .tag = header.tag},
          .source = qpn_at(requester_, header.source),
          .qkey = raw(header.rkey),
          .family = family_in(key.flow),
          .route_header = route_header_,
          .payload = payload};
}

void InboundChannel::serve_datagram(const Message& message) {
  core::QueuePair* qp = nic_.at(message.header.target);
  if (qp != nullptr && qp->service() == Service::ud && qp->accepts_requests()) {
    shard_.counters->add(core::Counter::direct_requests_served);
    return qp->responder().receive(datagram_in(message.header, message.payload));
  }
  nic_.error_observer->on_undeliverable(
      qpn_at(nic_.slot(), message.header.target),
      {nic_.addresses[family_in(message.header.address)], Path::Reach::this_host});
  nic_.counters.add(core::Counter::drops_no_such_qp);
}

[[gnu::always_inline]] inline void InboundChannel::acknowledge(unsigned served,
                                                               uint64_t responses_before) {
  if (end_.other_side_sleeps() && served == 1 && responses_.position() == responses_before)
      [[unlikely]]
    return acknowledge_to_sleeper();
  requests_.acknowledge();
  end_.ring();
}

// A lone request that has succeeded matters to a sleeping requester only if it raises an event.
void InboundChannel::acknowledge_to_sleeper() {
  const RequestHeader header = requests_.latest_header();
  const uint16_t offer = end_.header().qps[header.source].send_offer;
  const bool is_whole =
      header.position == Position::only && !end_.memory().requester.has_backlog.load();
  const bool may_raise_event =
      has_flag(header, RequestHeader::signalled) &&
      end_.shared_state().event_offer(offer).load().state != fabric::EventOffer::State::unarmed;
  if (is_whole && may_raise_event)
    return end_.publish_with_event(offer, [this] { requests_.acknowledge(); });
  requests_.acknowledge();
  if (!is_whole || !end_.header().is_ticking.load()) end_.ring();
}

[[gnu::flatten]] Polled InboundChannel::serve_short(Expect expect) {
  if (!requests_.has_message()) [[unlikely]]
    return help() ? Polled::worked : Polled::nothing;
  if (expect == Expect::one && reverse_ != nullptr) reverse_->expect_reply();
  const uint64_t responses_before = responses_.position();
  Polled result = Polled::worked;
  const uint64_t first = start_batch(expect);
  do {
    const bool is_in_order = take_ack();
    const ConstBytes payload = requests_.payload();
    if (!is_in_order || !deliver_short(payload)) [[unlikely]] {
      result = Polled::declined;
      break;
    }
    pop(payload);
  } while (consumed() < batch_end_ && requests_.has_message());
  const auto served = static_cast<unsigned>(consumed() - first);
  if (served == 0) [[unlikely]]
    return result;
  shard_.counters->add(core::Counter::direct_requests_served, served);
  acknowledge(served, responses_before);
  return result;
}

bool InboundChannel::serve_some() {
  const bool helped = help();
  const uint64_t responses_before = responses_.position();
  const uint64_t first = start_batch(Expect::many);
  while (consumed() < batch_end_ && requests_.has_message()) {
    const Message message = requests_.peek();
    if (reverse_ != nullptr && reverse_->is_busy()) reverse_->collect();
    if (deliver_short(message.payload)) {
      shard_.counters->add(core::Counter::direct_requests_served);
    } else if (has_flag(message.header, RequestHeader::datagram)) {
      serve_datagram(message);
    } else if (!serve(message)) {
      break;
    }
    pop(message.payload);
  }
  const auto served = static_cast<unsigned>(consumed() - first);
  if (served != 0) acknowledge(served, responses_before);
  return helped || served != 0;
}

}  // namespace urnic::direct
