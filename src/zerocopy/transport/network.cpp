#include "zerocopy/transport/network.hpp"

#include <algorithm>

#include "zerocopy/transport/neighbour.hpp"

namespace urnic::zerocopy::detail {
namespace {

// What keeping a message takes, beyond its bytes.
constexpr size_t message_overhead = 256;

// Silence is counted in ticks, so that this process's own pause is not held against a peer.
Clock::duration tick_period(const Options& options) {
  return std::min(options.peer_timeout / 20, 500ms);
}

constexpr Clock::duration parting_time = 500ms;

struct WindowUpdate {
  uint32_t bytes;
  Field<Lane, Lane::requests> lane;
};

constexpr size_t index_of(Lane lane) { return static_cast<size_t>(lane); }
constexpr bool is_work(Type type) { return type > Type::wave_down; }

}  // namespace

Network::Network(Device& device, const Roster& roster, const Options& options, Scheduler& scheduler)
    : roster_(roster),
      options_(options),
      scheduler_(scheduler),
      peers_(roster.cards.size()),
      switchboard_(device, roster, options, *this) {
  for (Peer& peer : peers_) peer.forced = options.mode;
}

Link* Network::link_to(Rank rank) {
  Peer& peer = peers_[rank];
  if (peer.link != nullptr || !peer.reason.empty() || closing_) return peer.link;
  try {
    peer.link = peer.dialled = &switchboard_.dial(rank);
    keep_ticking();
  } catch (const Error& error) {
    peer.reason = error.what();
    scheduler_.defer([this, rank] { fail(rank); });
  }
  return peer.link;
}

bool Network::has_room(Rank rank, Lane lane) const {
  const Peer& peer = peers_[rank];
  return peer.greeted && peer.link != nullptr && peer.link->has_room() &&
         peer.windows[index_of(lane)].used < roster_.cards[rank].window_bytes;
}

bool Network::is_open(Rank peer, Lane lane) const {
  return peers_[peer].windows[index_of(lane)].waiting.empty() && has_room(peer, lane);
}

void Network::admit(Rank rank, Lane lane, std::span<const OperationPtr> operations, Done proceed) {
  Peer& peer = peers_[rank];
  if (is_open(rank, lane)) return proceed(Status::ok);
  if (peer.failed) return proceed(Status::peer_failed);
  if (peer.waiting >= options_.queue_limit && lane != Lane::unlimited) {
    return proceed(Status::overloaded);
  }
  const uint64_t ticket = ++tickets_;
  peer.windows[index_of(lane)].waiting.emplace(ticket, std::move(proceed));
  ++peer.waiting;
  ++waiting_;
  for (const OperationPtr& operation : operations) {
    operation->abort = [=, this](Status why) { resume(rank, lane, ticket, why); };
  }
  link_to(rank);
}

void Network::resume(Rank rank, Lane lane, uint64_t ticket, Status status) {
  const auto waiter = peers_[rank].windows[index_of(lane)].waiting.extract(ticket);
  if (!waiter) return;
  --peers_[rank].waiting;
  --waiting_;
  waiter.mapped()(status);
}

void Network::on_room(Link& link) {
  const Rank rank = link.peer();
  // The lanes take turns, so that a flood in one cannot starve the others.
  for (bool resumed = true; resumed && peers_[rank].waiting != 0;) {
    resumed = false;
    for (size_t turn = 0; turn < lane_count; ++turn) {
      const auto lane = static_cast<Lane>((turn + peers_[rank].next_lane) % lane_count);
      const auto& waiting = peers_[rank].windows[index_of(lane)].waiting;
      if (waiting.empty() || !has_room(rank, lane)) continue;
      peers_[rank].next_lane = index_of(lane) + 1;
      resume(rank, lane, waiting.begin()->first, Status::ok);
      resumed = true;
      break;
    }
  }
}

void Network::send_bytes(Rank peer, Type type, ConstBytes head, ConstBytes body) {
  Link* link = link_to(peer);
  if (link == nullptr) return;
  link->send(type, head, body);
  if (is_work(type)) ++sent_;
  if (const Lane lane = lane_of(type); lane != Lane::unlimited) {
    peers_[peer].windows[index_of(lane)].used += head.size() + body.size() + message_overhead;
  }
}

void Network::release(Hold hold) {
  if (hold.cost == 0) return;
  Window& window = peers_[hold.peer].windows[index_of(hold.lane)];
  window.owed += hold.cost;
  if (window.owed < options_.window_bytes / 4) return;
  window.held -= window.owed;
  send(hold.peer, Type::window,
       WindowUpdate{static_cast<uint32_t>(std::exchange(window.owed, 0)), hold.lane});
}

void Network::move(Rank peer, Move move) {
  Link* link = peers_[peer].link;
  if (link != nullptr && !link->is_closing() && !link->has_ended()) {
    return link->move(std::move(move));
  }
  scheduler_.defer([done = std::move(move.done)] { done(Status::peer_failed); });
}

void Network::on_message(Link& link, Type type, ConstBytes bytes) {
  const Rank from = link.peer();
  if (type == Type::hello) return on_hello(link, Reader(bytes));
  if (!peers_[from].greeted) throw Malformed{};
  if (type == Type::window) return on_window(from, Reader(bytes));

  Message message{Reader(bytes), from, type};
  if (const Lane lane = lane_of(type); lane != Lane::unlimited) {
    Window& window = peers_[from].windows[index_of(lane)];
    if (window.held >= options_.window_bytes) throw Malformed{};
    message.hold = {from, lane, bytes.size() + message_overhead};
    window.held += message.hold.cost;
  }
  if (is_work(type)) ++received_;
  receivers_[static_cast<size_t>(type)](message);
  release(message.hold);
}

void Network::on_window(Rank peer, Reader reader) {
  const auto update = reader.read<WindowUpdate>();
  Window& window = peers_[peer].windows[index_of(update.lane)];
  if (update.bytes > window.used) throw Malformed{};
  window.used -= update.bytes;
}

bool Network::welcomes(Rank rank) const {
  return !closing_ && peers_[rank].reason.empty() && peers_[rank].accepted == nullptr;
}

void Network::on_accepted(Link& link) {
  Peer& peer = peers_[link.peer()];
  peer.accepted = &link;
  if (peer.link == nullptr) peer.link = &link;
  keep_ticking();
}

void Network::on_established(Link& link) {
  if (&link == peers_[link.peer()].dialled) greet(link);
}

void Network::greet(Link& link) {
  const bool attaches = roster_.shares_host(link.peer()) && can_attach(roster_.cards[link.peer()]);
  link.begin(raw_bytes(uint8_t{attaches}));
}

void Network::on_hello(Link& link, Reader reader) {
  Peer& peer = peers_[link.peer()];
  peer.attaches = reader.read<uint8_t>() != 0 && can_attach(roster_.cards[link.peer()]);
  peer.greeted = true;
  if (!link.has_begun()) greet(link);
}

Mode Network::mode_for(Rank peer) const {
  if (peers_[peer].forced != Mode::automatic) return peers_[peer].forced;
  if (roster_.shares_process(peer)) return Mode::process;
  return peers_[peer].attaches ? Mode::host : Mode::network;
}

bool Network::reaches(Rank peer, Mode mode) const {
  if (mode == Mode::process) return roster_.shares_process(peer);
  return mode == Mode::host ? peers_[peer].attaches : mode == Mode::network;
}

// Dialling waits for the next tick, since a peer that is waited for usually dials first.
void Network::watch(Rank rank) {
  Peer& peer = peers_[rank];
  if (peer.link != nullptr || rank == roster_.rank || std::exchange(peer.watched, true)) return;
  to_dial_.push_back(rank);
  keep_ticking();
}

void Network::on_gone(Link& link) {
  Peer& peer = peers_[link.peer()];
  for (Link** known : {&peer.link, &peer.dialled, &peer.accepted}) {
    if (*known == &link) *known = nullptr;
  }
  if (peer.reason.empty()) peer.reason = link.reason();
  keep_ticking();
  // The other link may still carry the peer's last messages.
  if (Link* other = peer.dialled != nullptr ? peer.dialled : peer.accepted) return other->close();
  fail(link.peer());
}

void Network::fail(Rank rank) {
  Peer& peer = peers_[rank];
  if (std::exchange(peer.failed, true)) return;
  for (size_t lane = 0; lane < lane_count; ++lane) {
    for (const auto& waiting = peer.windows[lane].waiting; !waiting.empty();) {
      resume(rank, static_cast<Lane>(lane), waiting.begin()->first, Status::peer_failed);
    }
  }
  for (const auto& mourn : mourners_) mourn(rank);
}

void Network::keep_ticking() {
  if (std::exchange(ticking_, true)) return;
  scheduler_.at(Clock::now() + tick_period(options_), [this] { tick(); });
}

// On one host the connection manager reports a death, and a peer in a debugger is not dead.
void Network::tick() {
  ticking_ = false;
  for (const Rank rank : std::exchange(to_dial_, {})) link_to(rank);
  switchboard_.forget_parted_before(Clock::now() - parting_time);
  bool goes_on = switchboard_.is_switching();
  for (Link& link : switchboard_.links()) {
    const bool is_remote = !roster_.shares_host(link.peer());
    if (!is_remote && !link.is_closing()) continue;
    goes_on = true;
    if (link.check_pulse(is_remote) * tick_period(options_) >= options_.peer_timeout) {
      link.end("it was silent for " + std::to_string(options_.peer_timeout.count()) + " ms");
    }
  }
  if (goes_on) keep_ticking();
}

void Network::close() {
  closing_ = true;
  keep_ticking();
  for (Link& link : switchboard_.links()) link.close();
  for (Rank rank = 0; rank < roster_.size(); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.dialled != nullptr || peer.accepted != nullptr) continue;
    if (peer.reason.empty()) peer.reason = describe(Status::closed);
    fail(rank);
  }
}

void Network::fail_the_rest() {
  for (const auto& mourn : mourners_) mourn(any_rank);
}

bool Network::is_idle() {
  const auto moves = [](const Link& link) { return link.moves_in_flight() != 0; };
  return waiting_ == 0 && std::ranges::none_of(switchboard_.links(), moves);
}

size_t Network::held_bytes() const {
  size_t bytes = 0;
  for (const Peer& peer : peers_) {
    for (const Window& window : peer.windows) bytes += window.held - window.owed;
  }
  return bytes;
}

}  // namespace urnic::zerocopy::detail
