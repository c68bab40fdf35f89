#include "adapter/transport/direct/engine/outbound.hpp"

#include "adapter/transport/direct/engine/short_path.hpp"

namespace urnic::direct {

OutboundChannel::OutboundChannel(std::unique_ptr<PeerProcess> peer, uint8_t peer_shard,
                                 const base::Scheduler& clock,
                                 std::vector<OutboundChannel*>& active)
    : end_(ChannelEnd::Side::requester, std::move(peer), peer_shard),
      responses_(end_.memory().responses, clock),
      requests_(end_.memory().requests),
      active_(active) {}

void OutboundChannel::publish(const Room& room, const RequestHeader& header,
                              const Pending& pending) {
  pending_.add(position(), pending);
  await(position() + 1);
  patience_ = 0;
  requests_.write(room, header);
  requests_.publish(*room.line);
  end_.ring();
}

void OutboundChannel::publish_with_event(RingMemory<RequestHeader>::Line& line) {
  end_.publish_with_event(end_.header().qps[line.header.target].receive_offer,
                          [&] { requests_.publish(line); });
}

void OutboundChannel::activate() {
  assert(active_.size() < active_.capacity());
  active_.push_back(this);
  is_active_ = true;
}

bool OutboundChannel::deactivate_if_idle() {
  is_active_ = is_busy() || polls_waited_ <= polls_for_a_reply;
  return !is_active_;
}

void OutboundChannel::add_requester() {
  waiting_.reserve(std::bit_ceil(requesters_ + 1));
  waiting_again_.reserve(std::bit_ceil(requesters_ + 1));
  ++requesters_;
}

void OutboundChannel::await_room(Requester& requester, bool had_room) {
  (had_room ? waiting_again_ : waiting_).push_back(&requester);
  await(position());
  patience_ = 0;
  note_backlog();
}

void OutboundChannel::note_backlog() {
  if (!std::exchange(has_backlog_, true))
    end_.memory().requester.has_backlog.store(true, std::memory_order_relaxed);
}

void OutboundChannel::clear_backlog() {
  if (is_busy()) return;
  has_backlog_ = false;
  end_.memory().requester.has_backlog.store(false, std::memory_order_relaxed);
}

void OutboundChannel::forget(const Requester& requester) {
  pending_.forget(requester);
  std::erase(waiting_, &requester);
  std::erase(waiting_again_, &requester);
}

// Each run of one QP's requests completes as a range. Returns false if `complete` declines one.
template <typename Complete>
[[gnu::always_inline]] inline bool OutboundChannel::retire_before(uint64_t position,
                                                                  Complete complete) {
  assert(position <= requests_.position());
  while (retired_ < position) {
    const auto [run_end, pending] = pending_.run_of(retired_);
    const uint64_t end = std::min(run_end, position);
    if (pending.requester != nullptr && pending.ends_request &&
        !complete(*pending.requester, static_cast<uint32_t>(end - retired_))) {
      return false;
    }
    retired_ = end;
  }
  return true;
}

void OutboundChannel::retire_before(uint64_t position) {
  retire_before(position, [](Requester& requester, uint32_t count) {
    requester.complete_oldest(count);
    return true;
  });
}

[[gnu::flatten]] bool OutboundChannel::retire_short_before(uint64_t position) {
  return retire_before(position, [](Requester& requester, uint32_t count) {
    return requester.complete_short(count);
  });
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
        const Pending pending = pending_.run_of(retired_++).pending;
        if (pending.requester != nullptr) pending.requester->on_response(header, payload, pending);
      }
      responses_.pop(payload);
    } while (responses_.has_message());
    responses_.acknowledge();
    // The responder may be waiting for that room.
    if (retired_ != requests_.position()) end_.ring();
  }
  retire_before(consumed);
  if (retired_ == before && !owes_room_) return false;
  requests_.reclaim(retired_);
  wake_waiting();
  if (has_backlog_) clear_backlog();
  return true;
}

Polled OutboundChannel::collect_short() {
  patience_ = 0;
  return retire_short(requests_.read_consumed());
}

Polled OutboundChannel::on_ack(uint32_t consumed) {
  patience_ = polls_waited_ < polls_for_a_reply ? polls_for_a_reply : 0;
  const uint32_t news = consumed - static_cast<uint32_t>(retired_);
  return news != 0 && news <= position() - retired_ ? retire_short(retired_ + news)
                                                    : Polled::nothing;
}

Polled OutboundChannel::retire_short(uint64_t consumed) {
  const uint64_t before = retired_;
  bool is_done =
      (!responses_.has_message() || take_short_results()) && retire_short_before(consumed);
  if (retired_ == before) return is_done ? Polled::nothing : Polled::declined;
  requests_.reclaim(retired_);
  if (has_backlog_) [[unlikely]] {
    is_done = is_done && resume_waiting();
    owes_room_ = !is_done;
    clear_backlog();
  }
  return is_done ? Polled::worked : Polled::declined;
}

bool OutboundChannel::take_short_results() {
  const auto take = [this](const ResponseHeader& header, ConstBytes payload) {
    if (header.kind != ResponseHeader::Kind::result || header.request < retired_ ||
        header.request >= position() ||
        (header.request != retired_ && !retire_short_before(header.request))) {
      return false;
    }
    const Pending& pending = pending_.run_of(retired_).pending;
    return pending.requester != nullptr && pending.offset == 0 && pending.ends_request &&
           pending.requester->complete_short_read(payload);
  };
  bool is_done = true;
  while (responses_.has_message()) {
    const auto [header, payload] = responses_.peek();
    is_done = take(header, payload);
    if (!is_done) break;
    ++retired_;
    responses_.pop(payload);
  }
  responses_.acknowledge();
  if (retired_ != position()) end_.ring();
  return is_done;
}

// Lets the waiters send until the ring is full again. Returns false if one needs the general path.
bool OutboundChannel::resume_waiting() {
  waiting_.insert(waiting_.end(), waiting_again_.begin(), waiting_again_.end());
  waiting_again_.clear();
  auto next = waiting_.begin();
  Requester::Sent sent = Requester::Sent::all;
  while (next != waiting_.end() && sent == Requester::Sent::all) {
    const uint64_t before = position();
    sent = (*next)->resume_short();
    const bool had_room = sent == Requester::Sent::no_room && position() != before;
    if (had_room) waiting_again_.push_back(*next);
    if (had_room || sent == Requester::Sent::all) ++next;
  }
  waiting_.erase(waiting_.begin(), next);
  if (sent == Requester::Sent::no_room) await(position());
  return sent != Requester::Sent::declined;
}

void OutboundChannel::wake_waiting() {
  owes_room_ = false;
  for (auto* line : {&waiting_, &waiting_again_}) {
    for (Requester* requester : *line) requester->on_room();
    line->clear();
  }
}

void OutboundChannel::abandon() {
  collect();
  while (retired_ != requests_.position()) {
    const Pending pending = pending_.run_of(retired_++).pending;
    if (pending.requester != nullptr) pending.requester->on_no_response();
  }
  requests_.close();
  wake_waiting();
}

}  // namespace urnic::direct
