#include "zerocopy/transport/network.hpp"

#include <algorithm>

#include "zerocopy/transport/local_peer.hpp"

namespace urnic::zerocopy::detail {
namespace {

// The memory that storing a message takes beyond its bytes.
constexpr size_t message_overhead = 256;

// Silence is counted in ticks, so that a pause of this process does not time a peer out.
Clock::duration tick_period(const Options& options) {
  return std::min(options.peer_timeout / 20, 500ms);
}

constexpr Clock::duration disconnect_timeout = 500ms;

struct WindowUpdate {
  uint32_t bytes;
  Field<Lane, Lane::requests> lane;
};

constexpr size_t index_of(Lane lane) { return static_cast<size_t>(lane); }
constexpr bool is_counted(Type type) { return type > Type::quiescence_down; }

}  // namespace

Network::Network(Device& device, const Job& job, const Options& options, Scheduler& scheduler)
    : job_(job),
      options_(options),
      scheduler_(scheduler),
      peers_(job.ranks.size()),
      connections_(device, job, options, *this) {
  for (Peer& peer : peers_) peer.forced = options.mode;
}

Link* Network::link_to(Rank rank) {
  Peer& peer = peers_[rank];
  if (peer.link != nullptr || !peer.reason.empty() || closing_) return peer.link;
  try {
    peer.link = peer.initiated = &connections_.connect(rank);
    schedule_tick();
  } catch (const Error& error) {
    peer.reason = error.what();
    scheduler_.defer([this, rank] { fail(rank); });
  }
  return peer.link;
}

bool Network::is_writable(Rank rank, Lane lane) const {
  const Peer& peer = peers_[rank];
  return peer.has_hello && peer.link != nullptr && peer.link->is_writable() &&
         peer.windows[index_of(lane)].used < job_.ranks[rank].window_bytes;
}

bool Network::is_open(Rank peer, Lane lane) const {
  return peers_[peer].windows[index_of(lane)].waiting.empty() && is_writable(peer, lane);
}

void Network::admit(Rank rank, Lane lane, std::span<const OperationPtr> operations, Done proceed) {
  Peer& peer = peers_[rank];
  if (is_open(rank, lane)) return proceed(Status::ok);
  if (peer.failed) return proceed(Status::peer_failed);
  if (peer.waiting >= options_.queue_limit && lane != Lane::unlimited) {
    return proceed(Status::overloaded);
  }
  const uint64_t waiter_id = ++last_waiter_;
  peer.windows[index_of(lane)].waiting.emplace(waiter_id, std::move(proceed));
  ++peer.waiting;
  ++waiting_;
  for (const OperationPtr& operation : operations) {
    operation->abort = [=, this](Status why) { resume(rank, lane, waiter_id, why); };
  }
  link_to(rank);
}

void Network::resume(Rank rank, Lane lane, uint64_t waiter_id, Status status) {
  const auto waiter = peers_[rank].windows[index_of(lane)].waiting.extract(waiter_id);
  if (!waiter) return;
  assert(peers_[rank].waiting > 0 && waiting_ >= peers_[rank].waiting);
  --peers_[rank].waiting;
  --waiting_;
  waiter.mapped()(status);
}

void Network::on_writable(Link& link) {
  Peer& peer = peers_[link.peer()];
  // The lanes are served round-robin, so that a flood in one cannot starve the others.
  for (size_t blocked = 0; blocked < lane_count && peer.waiting != 0;) {
    const auto lane = static_cast<Lane>(peer.next_lane++ % lane_count);
    const auto& waiting = peer.windows[index_of(lane)].waiting;
    const bool is_ready = !waiting.empty() && is_writable(link.peer(), lane);
    if (is_ready) resume(link.peer(), lane, waiting.begin()->first, Status::ok);
    blocked = is_ready ? 0 : blocked + 1;
  }
}

void Network::send_bytes(Rank peer, Type type, ConstBytes header, ConstBytes body) {
  Link* link = link_to(peer);
  if (link == nullptr) return;
  link->send(type, header, body);
  if (is_counted(type)) ++sent_;
  if (const Lane lane = lane_of(type); lane != Lane::unlimited) {
    assert(peers_[peer].windows[index_of(lane)].used < job_.ranks[peer].window_bytes);
    peers_[peer].windows[index_of(lane)].used += header.size() + body.size() + message_overhead;
  }
}

void Network::release(Charge charge) {
  if (charge.cost == 0) return;
  Window& window = peers_[charge.peer].windows[index_of(charge.lane)];
  window.owed += charge.cost;
  assert(window.owed <= window.held);
  if (window.owed < options_.window_bytes / 4) return;
  window.held -= window.owed;
  send(charge.peer, Type::window,
       WindowUpdate{static_cast<uint32_t>(std::exchange(window.owed, 0)), charge.lane});
}

void Network::transfer(Rank peer, Transfer request) {
  Link* link = peers_[peer].link;
  if (link != nullptr && !link->is_closing() && !link->has_ended()) {
    return link->transfer(std::move(request));
  }
  scheduler_.defer([done = std::move(request.done)] { done(Status::peer_failed); });
}

void Network::on_message(Link& link, Type type, ConstBytes bytes) {
  const Rank from = link.peer();
  if (type == Type::hello) return on_hello(link, Reader(bytes));
  if (!peers_[from].has_hello) throw Malformed{};
  if (type == Type::window) return on_window(from, Reader(bytes));

  Message message{Reader(bytes), from, type};
  if (const Lane lane = lane_of(type); lane != Lane::unlimited) {
    Window& window = peers_[from].windows[index_of(lane)];
    if (window.held >= options_.window_bytes) throw Malformed{};
    message.charge = {from, lane, bytes.size() + message_overhead};
    window.held += message.charge.cost;
  }
  if (is_counted(type)) ++received_;
  receivers_[static_cast<size_t>(type)](message);
  release(message.charge);
}

void Network::on_window(Rank peer, Reader reader) {
  const auto update = reader.read<WindowUpdate>();
  Window& window = peers_[peer].windows[index_of(update.lane)];
  if (update.bytes > window.used) throw Malformed{};
  window.used -= update.bytes;
}

bool Network::accepts(Rank rank) const {
  return !closing_ && peers_[rank].reason.empty() && peers_[rank].accepted == nullptr;
}

void Network::on_accepted(Link& link) {
  Peer& peer = peers_[link.peer()];
  peer.accepted = &link;
  if (peer.link == nullptr) peer.link = &link;
  schedule_tick();
}

void Network::on_established(Link& link) {
  if (&link == peers_[link.peer()].initiated) send_hello(link);
}

void Network::send_hello(Link& link) {
  const bool attaches = job_.shares_host(link.peer()) && can_attach(job_.ranks[link.peer()]);
  link.begin(raw_bytes(uint8_t{attaches}));
}

void Network::on_hello(Link& link, Reader reader) {
  Peer& peer = peers_[link.peer()];
  peer.attaches = reader.read<uint8_t>() != 0 && can_attach(job_.ranks[link.peer()]);
  peer.has_hello = true;
  if (!link.has_begun()) send_hello(link);
}

Mode Network::mode_for(Rank peer) const {
  if (peers_[peer].forced != Mode::automatic) return peers_[peer].forced;
  if (job_.shares_process(peer)) return Mode::process;
  return peers_[peer].attaches ? Mode::host : Mode::network;
}

bool Network::reaches(Rank peer, Mode mode) const {
  if (mode == Mode::process) return job_.shares_process(peer);
  return mode == Mode::host ? peers_[peer].attaches : mode == Mode::network;
}

// Connecting waits for the next tick, since an awaited peer usually connects first.
void Network::watch(Rank rank) {
  Peer& peer = peers_[rank];
  if (peer.link != nullptr || rank == job_.self || std::exchange(peer.watched, true)) return;
  to_connect_.push_back(rank);
  schedule_tick();
}

void Network::on_destroyed(Link& link) {
  Peer& peer = peers_[link.peer()];
  for (Link** known : {&peer.link, &peer.initiated, &peer.accepted}) {
    if (*known == &link) *known = nullptr;
  }
  if (peer.reason.empty()) peer.reason = link.reason();
  schedule_tick();
  // The other link may still carry the peer's last messages.
  Link* other = peer.initiated != nullptr ? peer.initiated : peer.accepted;
  if (other != nullptr) return other->close();
  fail(link.peer());
}

void Network::fail(Rank rank) {
  Peer& peer = peers_[rank];
  assert(peer.link == nullptr && !peer.reason.empty());
  if (std::exchange(peer.failed, true)) return;
  for (size_t lane = 0; lane < lane_count; ++lane) {
    for (const auto& waiting = peer.windows[lane].waiting; !waiting.empty();) {
      resume(rank, static_cast<Lane>(lane), waiting.begin()->first, Status::peer_failed);
    }
  }
  for (const auto& handler : failure_handlers_) handler(rank);
}

void Network::schedule_tick() {
  if (std::exchange(ticking_, true)) return;
  scheduler_.at(Clock::now() + tick_period(options_), [this] { tick(); });
}

// Local peers get no keepalive: rdma_cm reports their death, and one in a debugger is not dead.
void Network::tick() {
  ticking_ = false;
  for (const Rank rank : std::exchange(to_connect_, {})) link_to(rank);
  connections_.expire_disconnects(Clock::now() - disconnect_timeout);
  bool needs_tick = connections_.awaits_cm_event();
  for (Link& link : connections_.links()) {
    const bool is_remote = !job_.shares_host(link.peer());
    if (!is_remote && !link.is_closing()) continue;
    needs_tick = true;
    if (link.keepalive(is_remote) * tick_period(options_) >= options_.peer_timeout) {
      link.end("it was silent for " + std::to_string(options_.peer_timeout.count()) + " ms");
    }
  }
  if (needs_tick) schedule_tick();
}

void Network::close() {
  closing_ = true;
  schedule_tick();
  for (Link& link : connections_.links()) link.close();
  for (Rank rank = 0; rank < job_.size(); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.initiated != nullptr || peer.accepted != nullptr) continue;
    if (peer.reason.empty()) peer.reason = describe(Status::closed);
    fail(rank);
  }
}

void Network::fail_any_rank() {
  for (const auto& handler : failure_handlers_) handler(any_rank);
}

bool Network::is_idle() {
  const auto is_busy = [](const Link& link) { return link.transfers_in_flight() != 0; };
  return waiting_ == 0 && std::ranges::none_of(connections_.links(), is_busy);
}

size_t Network::held_bytes() const {
  size_t bytes = 0;
  for (const Peer& peer : peers_) {
    for (const Window& window : peer.windows) bytes += window.held - window.owed;
  }
  return bytes;
}

}  // namespace urnic::zerocopy::detail
