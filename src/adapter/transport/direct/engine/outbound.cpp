#include "adapter/transport/direct/engine/outbound.hpp"

#include "adapter/transport/direct/engine/requester.hpp"

namespace urnic::direct {

OutboundChannel::OutboundChannel(std::unique_ptr<PeerProcess> peer)
    : end_(ChannelEnd::Side::requester, std::move(peer)),
      requests_(end_.memory().requests),
      responses_(end_.memory().responses) {}

void OutboundChannel::forget(const Requester& requester) {
  for (uint64_t position = retired_; position != requests_.position(); ++position) {
    Pending& pending = pending_[position % ring_lines];
    if (pending.requester == &requester) pending.requester = nullptr;
  }
  std::erase(waiting_, &requester);
  std::erase(waiting_again_, &requester);
}

bool OutboundChannel::collect() {
  const uint64_t before = retired_;
  // Read before the responses: any refusal of a request that it counts is then already visible.
  const uint64_t consumed = requests_.read_consumed();
  if (responses_.has_message()) {
    do {
      const auto [header, payload] = responses_.peek();
      if (header.request >= retired_ && header.request < requests_.position()) {
        retire_before(header.request);
        if (header.kind == ResponseHeader::Kind::fetch_forbidden) responder_fetches_ = false;
        const Pending pending = pending_[retired_++ % ring_lines];
        if (pending.requester != nullptr) pending.requester->on_response(header, payload, pending);
      }
      responses_.pop();
    } while (responses_.has_message());
    responses_.acknowledge();
    // The responder may be waiting for that room.
    if (retired_ != requests_.position()) end_.ring();
  }
  retire_before(consumed);
  if (retired_ == before) return false;
  requests_.reclaim(retired_);
  wake_waiting();
  return true;
}

void OutboundChannel::retire_before(uint64_t position) {
  assert(position <= requests_.position());
  while (retired_ < position) {
    Requester* const requester = pending_[retired_ % ring_lines].requester;
    uint32_t requests = 0;
    uint64_t next = retired_;
    for (; next != position && pending_[next % ring_lines].requester == requester; ++next)
      requests += pending_[next % ring_lines].ends_request ? 1 : 0;
    retired_ = next;
    if (requester != nullptr && requests != 0) requester->complete_oldest(requests);
  }
}

void OutboundChannel::wake_waiting() {
  for (auto* line : {&waiting_, &waiting_again_}) {
    for (Requester* requester : *line) requester->on_room();
    line->clear();
  }
}

void OutboundChannel::abandon() {
  progress();
  while (retired_ != requests_.position()) {
    const Pending pending = pending_[retired_++ % ring_lines];
    if (pending.requester != nullptr) pending.requester->on_no_response();
  }
  wake_waiting();
}

}  // namespace urnic::direct
