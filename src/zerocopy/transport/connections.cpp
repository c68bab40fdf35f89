#include "zerocopy/transport/connections.hpp"

#include "zerocopy/transport/local_peer.hpp"

namespace urnic::zerocopy::detail {
namespace {

constexpr Clock::duration disconnect_timeout = 500ms;
constexpr Clock::duration restore_interval = 1s;

}  // namespace

Connections::Connections(Membership& membership, const Options& options, Scheduler& scheduler)
    : options_(options),
      scheduler_(scheduler),
      peers_(membership.job, membership.own, options.mode),
      job_(membership.job),
      own_(membership.own),
      admissions_(membership.admissions) {
  // A rank may have two links to each peer, itself included, and a client has one to its server.
  const size_t links = 2 * peers_.size() + (admissions_ ? options.max_clients : 0);
  rails_.reserve(membership.adapters.size());
  for (const std::unique_ptr<Device>& device : membership.adapters.devices()) {
    // An SRQ cannot give back the buffers of a link that has ended.
    device->prepare(links, !job_.is_open && membership.adapters.size() == 1);
    rails_.emplace_back(*device, rails_.size(), job_, options, static_cast<Link::Observer&>(*this));
  }
}

// Connecting waits for the next tick, since an awaited peer usually connects first.
[[gnu::noinline]] void Connections::connect_soon(Rank rank) {
  if (rank == job_.self || std::exchange(peers_[rank].watched, true)) return;
  to_connect_.push_back(rank);
  schedule_tick();
}

Link* Connections::dial(Rank rank) {
  Peer& peer = peers_[rank];
  if (!peer.reason.empty() || closing_) return nullptr;
  peer.was_dialled = true;
  const std::string reason = connect_missing_rails(rank);
  if (peer.link != nullptr) return peer.link;
  peer.reason = reason;
  scheduler_.defer([this, rank] { fail(rank); });
  return nullptr;
}

std::string Connections::connect_missing_rails(Rank rank) {
  const Peer& peer = peers_[rank];
  std::string reason = "no port is up";
  for (size_t rail = 0; rail < rails_to(peer); ++rail) {
    if (std::ranges::count(peer.links, rail, &Link::rail) != 0) continue;
    if (rails_.size() > 1 && !rails_[rail].device().is_active()) continue;
    try {
      add_link(rails_[rail].connect(rank, *peer.info));
    } catch (const Error& error) {
      reason = error.what();
    }
  }
  return reason;
}

void Connections::add_link(Link& link) {
  Peer& peer = peers_[link.peer()];
  peer.links.push_back(&link);
  if (peer.link == nullptr) peer.link = &link;
  if (rails_to(peer) > 1 && !peer.replay) peer.replay = std::make_unique<Replay>();
  schedule_tick();
}

const RankInfo* Connections::accept(Rank rank, size_t rail) {
  if (closing_) return nullptr;
  if (admissions_ && !peers_.is_present(rank)) {
    const std::optional<RankInfo> info = admissions_->take(rank);
    if (!info || size() > options_.max_clients || rail >= info->rail_count) return nullptr;
    return peers_.add_client(rank, *info).info.get();
  }
  if (!peers_.is_present(rank)) return nullptr;
  const Peer& peer = peers_[rank];
  const auto is_same = [&](const Link* link) {
    return link->rail() == rail && !link->is_initiator();
  };
  const bool accepts =
      peer.reason.empty() && rail < rails_to(peer) && std::ranges::none_of(peer.links, is_same);
  return accepts ? peer.info.get() : nullptr;
}

void Connections::on_accepted(Link& link) { add_link(link); }

void Connections::on_established(Link& link) {
  if (link.is_initiator()) send_hello(link);
}

void Connections::send_hello(Link& link) {
  const Peer& peer = peers_[link.peer()];
  link.begin(raw_bytes(uint8_t{shares_host(peer) && can_attach(*peer.info)}));
}

[[gnu::noinline]] void Connections::on_hello(Link& link, Reader reader) {
  Peer& peer = peers_[link.peer()];
  peer.attaches = reader.read<uint8_t>() != 0 && can_attach(*peer.info);
  if (!link.has_begun()) send_hello(link);
  if (!std::exchange(peer.has_hello, true) && admissions_ && link.peer() != job_.self) {
    join_observer_(link.peer());
  }
}

Mode Connections::mode_for(Rank rank) {
  const Peer& peer = peers_[rank];
  if (peer.forced != Mode::automatic) return peer.forced;
  if (shares_process(rank)) return Mode::process;
  return peer.attaches ? Mode::host : Mode::network;
}

bool Connections::reaches(Rank peer, Mode mode) {
  if (mode == Mode::process) return shares_process(peer);
  return mode == Mode::host ? peers_[peer].attaches : mode == Mode::network;
}

void Connections::on_destroyed(Link& link) {
  Peer& peer = peers_[link.peer()];
  std::erase(peer.links, &link);
  if (peer.link == &link) peer.link = nullptr;
  schedule_tick();
  if (peer.reason.empty()) {
    if (!link.has_received_fin() && fail_over(peer, link)) return;
    peer.reason = link.reason();
  }
  peer.has_left |= link.has_received_fin();
  // Another link may still carry the peer's last messages.
  peer.links.empty() ? fail(link.peer()) : close_links(peer);
}

bool Connections::fail_over(Peer& peer, const Link& lost) {
  Link* survivor = nullptr;
  for (Link* link : peer.links) {
    if (link->rail() == lost.rail() || !link->is_usable()) continue;
    if (survivor == nullptr || !survivor->has_begun()) survivor = link;
  }
  if (survivor == nullptr) return false;
  end_rail(peer, lost.rail(), lost.reason());
  if (peer.link == nullptr) {
    peer.link = survivor;
    peer.replay->resend(*survivor);
  }
  on_failed_over(lost);
  on_writable(*survivor);
  return true;
}

void Connections::end_rail(Peer& peer, size_t rail, const std::string& reason) {
  for (Link* link : peer.links) {
    if (link->rail() == rail) link->end(reason);
  }
}

void Connections::close_links(Peer& peer) {
  for (Link* link : peer.links) link->close();
}

void Connections::fail(Rank rank) {
  Peer& peer = peers_[rank];
  assert(peer.links.empty() && !peer.reason.empty());
  if (std::exchange(peer.failed, true)) return;
  peer.replay.reset();
  on_peer_failed(rank);
  if (admissions_ && rank != job_.self) peers_.remove_client(rank);
}

void Connections::disconnect(Rank rank, const std::string& reason) {
  Peer& peer = peers_[rank];
  if (peer.reason.empty()) peer.reason = reason;
  for (Link* link : peer.links) link->end(reason);
  if (peer.links.empty()) fail(rank);
}

void Connections::close() {
  closing_ = true;
  schedule_tick();
  for (const Rank rank : peers_.present()) {
    Peer& peer = peers_[rank];
    peer.links.empty() ? disconnect(rank, std::string(describe(Status::closed)))
                       : close_links(peer);
  }
}

// Silence is counted in ticks, so that a pause of this process does not time a peer out.
Clock::duration Connections::tick_period() const {
  return std::min(options_.peer_timeout / 20, rails_.size() > 1 ? 100ms : 500ms);
}

void Connections::schedule_tick() {
  if (std::exchange(ticking_, true)) return;
  scheduler_.at(Clock::now() + tick_period(), [this] { tick(); });
}

// Local peers get no keepalive while the port is up: rdma_cm reports their death, and one in a
// debugger is not dead.
void Connections::tick() {
  ticking_ = false;
  for (const Rank rank : std::exchange(to_connect_, {})) link_to(rank);
  bool needs_tick = awaits_cm_event();
  for (ConnectionManager& rail : rails_) {
    rail.expire_disconnects(Clock::now() - disconnect_timeout);
    const bool is_down = rails_.size() > 1 && !rail.device().is_active();
    for (Link& link : rail.links()) {
      const Peer& peer = peers_[link.peer()];
      const bool may_be_cut_off = is_down || !shares_host(peer);
      needs_tick |= peer.replay != nullptr;
      // A spare rail that is still connecting may be broken, and closing must not wait for it.
      if (peer.replay && link.is_closing() && !link.has_begun() && &link != peer.link &&
          link.keepalive(false) > 1) {
        link.end(std::string(describe(Status::closed)));
      }
      if (!may_be_cut_off && !link.is_closing()) continue;
      needs_tick = true;
      if (link.keepalive(may_be_cut_off) * tick_period() >= options_.peer_timeout) {
        link.end("it was silent for " + std::to_string(options_.peer_timeout.count()) + " ms");
      }
    }
  }
  if (rails_.size() > 1 && !closing_) check_rails();
  if (needs_tick) schedule_tick();
}

// Ports are queried, since a device's async events belong to whoever in the process reads first.
void Connections::check_rails() {
  std::array<bool, max_rails> is_up{};
  for (size_t rail = 0; rail < rails_.size(); ++rail)
    is_up[rail] = rails_[rail].device().is_active();
  const auto works = [&](const Link* link) {
    return is_up[link->rail()] && link->has_begun() && link->is_usable();
  };
  const bool restores = Clock::now() >= next_restore_;
  if (restores) next_restore_ = Clock::now() + restore_interval;

  std::set<Rank> connected;
  for (ConnectionManager& rail : rails_) {
    for (Link& link : rail.links()) {
      // A peer's last link gets its whole timeout, in case the port comes back.
      if (std::ranges::none_of(peers_[link.peer()].links, works)) continue;
      if (!is_up[link.rail()]) link.end("the port went down");
      if (restores && peers_[link.peer()].was_dialled) connected.insert(link.peer());
    }
  }
  for (const Rank rank : connected) connect_missing_rails(rank);
}

bool Connections::poll_events() {
  bool worked = false;
  for (ConnectionManager& rail : rails_) worked |= rail.poll_events();
  return worked;
}

bool Connections::awaits_cm_event() const {
  return std::ranges::any_of(rails_, &ConnectionManager::awaits_cm_event);
}

bool Connections::is_empty() const {
  return std::ranges::all_of(rails_, &ConnectionManager::is_empty);
}

size_t Connections::link_count() {
  size_t count = 0;
  for (ConnectionManager& rail : rails_) count += rail.links().size();
  return count;
}

bool Connections::has_transfers() {
  return std::ranges::any_of(rails_, [](ConnectionManager& rail) {
    return std::ranges::any_of(rail.links(), &Link::has_transfers);
  });
}

}  // namespace urnic::zerocopy::detail
