#include "zerocopy/transport/network.hpp"

namespace urnic::zerocopy::detail {
namespace {

// The memory that storing a message takes beyond its bytes.
constexpr size_t message_overhead = 256;

struct WindowUpdate {
  uint32_t bytes;
  Field<Lane, Lane::requests> lane;
};

constexpr bool is_numbered(Type type) { return type > Type::replay_ack; }
constexpr bool is_counted(Type type) { return type > Type::quiescence_down; }

}  // namespace

void Network::admit(Rank rank, Lane lane, std::span<const OperationPtr> operations, Done proceed) {
  Peer& peer = peers_[rank];
  if (is_open(rank, lane)) return proceed(Status::ok);
  if (peer.failed) return proceed(Status::peer_failed);
  if (peer.waiting >= options_.queue_limit && lane != Lane::unlimited) {
    return proceed(Status::overloaded);
  }
  const uint64_t waiter_id = ++last_waiter_;
  peer.window(lane).waiting.emplace(waiter_id, std::move(proceed));
  ++peer.waiting;
  ++waiting_;
  for (const OperationPtr& operation : operations) {
    operation->abort = [=, this](Status why) { resume(rank, lane, waiter_id, why); };
  }
  link_to(rank);
}

[[gnu::noinline]] void Network::resume(Rank rank, Lane lane, uint64_t waiter_id, Status status) {
  Peer& peer = peers_[rank];
  const auto waiter = peer.window(lane).waiting.extract(waiter_id);
  if (!waiter) return;
  assert(peer.waiting > 0 && waiting_ >= peer.waiting);
  --peer.waiting;
  --waiting_;
  waiter.mapped()(status);
}

// The message has been copied and will go, so an abort only ends the wait.
void Network::finish_when_posted(Rank rank, OperationPtr operation) {
  Peer& peer = peers_[rank];
  if (peer.link->queued() == peer.link->dequeued()) {
    const size_t bytes = operation->result->bytes;
    return scheduler_.finish(std::move(operation), Status::ok, bytes);
  }
  operation->abort = [this, rank](Status) { finish_queued_sends(peers_[rank], UINT64_MAX); };
  peer.queued_sends.push_back({std::move(operation), peer.link->queued()});
}

void Network::finish_queued_sends(Peer& peer, uint64_t dequeued, Status status) {
  auto next = peer.queued_sends.begin();
  for (; next != peer.queued_sends.end() && next->place <= dequeued; ++next) {
    const size_t bytes = next->operation->result->bytes;
    scheduler_.finish(std::move(next->operation), status, bytes);
  }
  peer.queued_sends.erase(peer.queued_sends.begin(), next);
}

void Network::on_failed_over(const Link& lost) {
  finish_queued_sends(peers_[lost.peer()], UINT64_MAX);
  // The peer may otherwise learn of it only from a timeout.
  if (lost.has_begun()) send(lost.peer(), Type::rail_lost, uint64_t{lost.rail()});
}

void Network::on_writable(Link& link) {
  Peer& peer = peers_[link.peer()];
  if (!peer.queued_sends.empty() && &link == peer.link) finish_queued_sends(peer, link.dequeued());
  // The lanes are served round-robin, so that a flood in one cannot starve the others.
  for (size_t blocked = 0; blocked < lane_count && peer.waiting != 0;) {
    const auto lane = static_cast<Lane>(peer.next_lane++ % lane_count);
    const auto& waiting = peer.window(lane).waiting;
    const bool is_ready = !waiting.empty() && is_writable(peer, lane);
    if (is_ready) resume(link.peer(), lane, waiting.begin()->first, Status::ok);
    blocked = is_ready ? 0 : blocked + 1;
  }
}

[[gnu::noinline]] void Network::send_bytes(Rank rank, Type type, ConstBytes header,
                                           ConstBytes body) {
  Link* link = link_to(rank);
  if (link == nullptr) return;
  link->send(type, header, body);
  count_sent(peers_[rank], type, header, body);
}

bool Network::try_send(Rank rank, Type type, ConstBytes header, ConstBytes body) {
  Peer& peer = peers_[rank];
  const Window& window = peer.window(lane_of(type));
  Link* link = peer.link;
  if (!peer.has_hello || link == nullptr || !window.waiting.empty() ||
      window.used >= peer.info->window_bytes)
    return false;
  if (link->is_in_burst() && link->is_usable() && peer.waiting == 0 &&
      header.size() + body.size() <= max_bundled_bytes) {
    if (!std::exchange(peer.has_burst, true)) scheduler_.defer([this, rank] { post_burst(rank); });
    link->enqueue(type, header, body);
  } else if (link->is_writable()) {
    link->send(type, header, body);
  } else {
    return false;
  }
  count_sent(peer, type, header, body);
  return true;
}

void Network::post_burst(Rank rank) {
  Peer& peer = peers_[rank];
  peer.has_burst = false;
  if (peer.link == nullptr) return;
  peer.link->post_queued();
  on_writable(*peer.link);
}

void Network::count_sent(Peer& peer, Type type, ConstBytes header, ConstBytes body) {
  if (peer.replay) peer.replay->keep(type, header, body);
  if (is_counted(type)) ++sent_;
  if (const Lane lane = lane_of(type); lane != Lane::unlimited) {
    assert(peer.window(lane).used < peer.info->window_bytes);
    peer.window(lane).used += header.size() + body.size() + message_overhead;
  }
}

void Network::release(Charge charge) {
  if (charge.cost == 0) return;
  held_bytes_ -= charge.cost;
  Peer& peer = peers_[charge.peer];
  if (peer.failed) return;
  Window& window = peer.window(charge.lane);
  window.owed += charge.cost;
  assert(window.owed <= window.held);
  if (window.owed < options_.window_bytes / 4) return;
  window.held -= window.owed;
  send(charge.peer, Type::window,
       WindowUpdate{static_cast<uint32_t>(std::exchange(window.owed, 0)), charge.lane});
}

[[gnu::flatten]] void Network::on_message(Link& link, Type type, ConstBytes bytes) {
  if (type == Type::hello) return on_hello(link, Reader(bytes));
  const Rank from = link.peer();
  Peer& peer = peers_[from];
  if (!peer.has_hello) throw Malformed{};
  if (peer.replay && is_numbered(type) && !peer.replay->is_new(link, bytes.size(), peer.link))
    return;
  if (type <= Type::window) return on_control_message(link, type, Reader(bytes));

  Message message{Reader(bytes), from, type};
  if (const Lane lane = lane_of(type); lane != Lane::unlimited) {
    Window& window = peer.window(lane);
    if (window.held >= options_.window_bytes) throw Malformed{};
    message.charge = {from, lane, bytes.size() + message_overhead};
    window.held += message.charge.cost;
    held_bytes_ += message.charge.cost;
  }
  if (is_counted(type)) ++received_;
  try {
    receivers_[static_cast<size_t>(type)](message);
  } catch (const Malformed&) {
    release(message.charge);
    throw;
  }
  release(message.charge);
}

[[gnu::noinline]] void Network::on_control_message(Link& link, Type type, Reader reader) {
  Peer& peer = peers_[link.peer()];
  if (type == Type::window) {
    const auto update = reader.read<WindowUpdate>();
    Window& window = peer.window(update.lane);
    if (update.bytes > window.used) throw Malformed{};
    window.used -= update.bytes;
    return;
  }
  if (!peer.replay) throw Malformed{};
  const auto number = reader.read<uint64_t>();
  if (type == Type::replay_from) return peer.replay->on_replay_from(link, number);
  if (type == Type::replay_ack) return peer.replay->on_ack(number);
  // The rail has been restored, if the news of its loss arrives on it.
  if (number != link.rail()) end_rail(peer, number, "the connection failed at its end");
}

void Network::on_peer_failed(Rank rank) {
  finish_queued_sends(peers_[rank], UINT64_MAX, Status::peer_failed);
  for (size_t lane = 0; lane < lane_count; ++lane) {
    for (const auto& waiting = peers_[rank].windows[lane].waiting; !waiting.empty();) {
      resume(rank, static_cast<Lane>(lane), waiting.begin()->first, Status::peer_failed);
    }
  }
  for (const auto& handler : failure_handlers_) handler(rank);
}

void Network::fail_any_rank() {
  for (const auto& handler : failure_handlers_) handler(any_rank);
}

}  // namespace urnic::zerocopy::detail
