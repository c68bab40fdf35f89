#include "adapter/transport/roce/roce_transport.hpp"

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/path_selector.hpp"
#include "base/error.hpp"

namespace urnic::roce {
namespace {

using core::Counter;

// More in flight than this only pushes the bytes out of the processor's cache.
constexpr size_t max_window_bytes = 1024 * 1024;

// More than a socket's buffer holds, in rounds of receive().
constexpr unsigned rounds_to_drain = 1024;

// A shard's own threads do what is due within this time, if they still poll.
constexpr Duration overdue_after = 20us;

void deliver(core::QueuePair& qp, const protocol::Packet& packet, const Origin& origin) {
  transport::PathSelector& selector = transport::PathSelector::of(qp);
  if (packet.opcode->role == protocol::Role::request && !selector.expects_request_packets())
    return qp.count(Counter::drops_wrong_source);
  static_cast<Endpoint&>(selector.wire()).receive(packet, origin);
}

}  // namespace

RoceTransport::RoceTransport(const transport::Parts& parts)
    : parts_(parts),
      nic_(parts.nic),
      capture_(trace::Capture::open_if_named(parts.settings.pcap)),
      sender_(parts_.host, nic_.counters, capture_.get()),
      receiver_(parts_.host, nic_.slot(), sender_, *this, nic_.counters, capture_.get()),
      rx_(receiver_, parts.host.nominal_port(), parts.membership.shared_state().socket_drains,
          [this](ConstBytes packet) { return shard_of(packet); }),
      buffer_bytes_(parts.plan.buffer_bytes),
      keeps_one_order_(capture_ || !parts.settings.faults.empty()),
      impaired_link_(use_shard(0), parts.plan, faults::seed_for(parts.settings, nic_.slot()), nic_),
      tasks_(nic_.scheduler, [this] { run_tasks(); }),
      timers_(nic_.scheduler, [this] { run_timers(); }),
      cm_path_(parts, use_shard(0).transmitter().port(), [this] { send_packets(); }) {
  parts_.membership.join(std::bind_front(&RoceTransport::use_sockets, this));
}

uint8_t RoceTransport::shard_of(const core::QueuePair& qp) const {
  const bool has_shard =
      qp.service() == Service::rc && &qp.send_shard() == &qp.receive_shard() && !keeps_one_order_;
  return has_shard ? qp.send_shard().index : 0;
}

uint8_t RoceTransport::shard_of(ConstBytes packet) const {
  if (packet.size() < protocol::bth_bytes) return 0;
  const core::QueuePair* qp = nic_.find(Qpn{load_big<3>(&packet[protocol::destination_offset])});
  return qp != nullptr ? shard_of(*qp) : 0;
}

WireShard& RoceTransport::use_shard(uint8_t index) {
  if (shards_[index]) return *shards_[index];
  used_shards_.reserve(core::shard_count);
  if (index != 0) rx_.add_reader();
  shards_[index] =
      std::make_unique<WireShard>(static_cast<Link&>(*this), nic_.shards[index], nic_.scheduler);
  used_shards_.insert(used_shards_.begin(), shards_[index].get());
  return *shards_[index];
}

std::unique_ptr<core::QpTransport> RoceTransport::create_qp_transport(
    core::QueuePair& qp, std::function<bool()> peer_is_listening) {
  return std::make_unique<Endpoint>(qp, use_shard(shard_of(qp)).transmitter(),
                                    std::move(peer_is_listening));
}

void RoceTransport::use_sockets(const udp::SocketConfig& config,
                                std::vector<base::Descriptor> sockets) {
  rx_.release_batches();
  rx_.close();
  if (config == udp::SocketConfig{}) return;
  auto next = sockets.begin();
  for (const Family family : families) {
    if (config.ports[family] == 0) continue;
    if (next == sockets.end()) base::refuse(EMFILE, "no descriptor is left for the UDP port");
    if (buffer_bytes_ != 0) udp::set_receive_buffer(*next, buffer_bytes_);
    // The peer's buffer is taken to be like ours.
    window_bytes_ = std::min(udp::receive_buffer_bytes(*next) / 2, max_window_bytes);
    rx_.use_socket(family, std::move(*next++), parts_.host.address(family).value_or(Address{}));
  }
  sender_.configure(config);
  for (WireShard* shard : used_shards_) shard->close_sockets();
  for (auto& [address, group] : groups_) listen_to(address, group);
}

std::unique_ptr<udp::Sender> RoceTransport::open_sender(core::Counters& counters) {
  try {
    auto sender = std::make_unique<udp::Sender>(parts_.host, counters, nullptr);
    sender->configure(sender_.config());
    return sender;
  } catch (const std::exception&) {
    // No descriptor is left, so the shard goes on with shard 0's sockets.
    return nullptr;
  }
}

// Shard 0 comes last, so that a MAD does not overtake data packets.
void RoceTransport::send_packets() {
  for (WireShard* shard : used_shards_) shard->transmitter().flush();
}

bool RoceTransport::run_tasks() {
  bool has_run = false;
  for (WireShard* shard : used_shards_) has_run |= shard->scheduler().run_tasks();
  return has_run;
}

// An answer that waits in our own socket is no loss, so the socket is read before any timeout.
void RoceTransport::run_timers() {
  for (WireShard* shard : used_shards_) {
    base::Scheduler& scheduler = shard->scheduler();
    if (scheduler.is_idle()) continue;
    const Time now = scheduler.now();
    for (unsigned left = rounds_to_drain;
         left != 0 && scheduler.has_expired_timer(now) && !shard->transmitter().holds_ack() &&
         rx_.receive(false, true);
         --left) {
      run_tasks();
    }
    scheduler.run_timers();
  }
}

// Shows the adapter's scheduler what the shards' have, unless their own polls see to that.
void RoceTransport::update_shards() {
  Time deadline = never;
  bool has_tasks = false;
  for (WireShard* shard : used_shards_) {
    shard->allow_short_path(is_ticking_ && !is_idle_ && !is_impaired);
    shard->transmitter().publish_due();
    if (shard->transmitter().allows_short_path) continue;
    deadline = std::min(deadline, shard->scheduler().next_deadline());
    has_tasks |= shard->scheduler().has_tasks();
  }
  deadline == never ? timers_.stop() : timers_.start_at(deadline);
  has_tasks ? tasks_.schedule() : tasks_.cancel();
}

void RoceTransport::flush() {
  run_tasks();
  send_packets();
  update_shards();
}

void RoceTransport::flush_lazily() {
  run_tasks();
  for (WireShard* shard : used_shards_) shard->transmitter().flush_lazily();
  update_shards();
}

void RoceTransport::set_ticking(bool is_ticking) {
  is_ticking_ = is_ticking;
  update_shards();
}

void RoceTransport::set_link(transport::LinkState state) {
  impaired_link_.is_up = state != transport::LinkState::down;
  is_impaired = state != transport::LinkState::sound;
  update_shards();
}

bool RoceTransport::take_write_is_due() {
  bool is_due = false;
  for (WireShard* shard : used_shards_) is_due |= shard->transmitter().take_write_is_due();
  return is_due;
}

bool RoceTransport::receive(bool thorough) {
  for (WireShard* shard : used_shards_) rx_.note_sends(shard->reader());
  // An idle wire is polled so rarely that each poll reads every socket.
  const bool received = rx_.receive(thorough || is_idle(), thorough);
  is_idle_ = rx_.is_idle();
  run_timers();
  return run_tasks() || received;
}

bool RoceTransport::another_shard_is_overdue(const WireShard& own) const {
  return std::ranges::any_of(used_shards_, [&](WireShard* other) {
    const Time due = other->transmitter().due();
    return other != &own && due != never && due + overdue_after < nic_.scheduler.now();
  });
}

core::Polled RoceTransport::poll_short(uint8_t shard, bool is_wanted) {
  WireShard* own = shards_[shard].get();
  if (own == nullptr || !own->transmitter().allows_short_path || own->transmitter().expects_write())
    return core::Polled::declined;
  if (!is_wanted) return core::Polled::nothing;
  const core::Polled polled = own->poll_short(rx_);
  return own->looks_at_others() && another_shard_is_overdue(*own) ? core::Polled::declined : polled;
}

Endpoint* RoceTransport::short_endpoint(Qpn qp) {
  core::QueuePair* found = nic_.find(qp);
  if (found == nullptr) return nullptr;
  const transport::PathSelector& selector = transport::PathSelector::of(*found);
  return selector.takes_any_packet() ? static_cast<Endpoint*>(&selector.wire()) : nullptr;
}

void RoceTransport::accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) {
  if (!impaired_link_.is_up) return nic_.counters.add(Counter::drops_port_down);
  trace::packet_received(origin.source, bytes);
  if (origin.destination.is_multicast()) {
    // A partition's routes stop only unicast.
    if (parts_.host.is_partitioned_from(origin.source))
      return nic_.counters.add(Counter::drops_unreachable);
    const auto group = groups_.find(origin.destination);
    if (group == groups_.end() || packet.destination != multicast_qpn)
      return nic_.counters.add(Counter::drops_no_such_qp);
    for (core::QueuePair* member : group->second.members) deliver(*member, packet, origin);
  } else if (core::QueuePair* qp = nic_.find(packet.destination)) {
    deliver(*qp, packet, origin);
  } else if (packet.destination == management_qpn) {
    cm_path_.receive(packet, origin);
  } else {
    trace::discarded(trace::Discard::no_qp);
    if (packet.opcode->service == Service::ud || packet.opcode->service == Service::uc) {
      nic_.error_observer->on_undeliverable(packet.destination,
                                            {origin.destination, Path::Reach::this_host});
    }
    nic_.counters.add(Counter::drops_no_such_qp);
  }
}

bool RoceTransport::reserve(const Path& path, Qpn qp, size_t bytes) {
  if (path.reach == Path::Reach::nowhere) nic_.error_observer->on_undeliverable(qp, path);
  if (path.reach != Path::Reach::this_host) return true;
  DatagramPeer& peer = datagram_peers_[raw(slot_of(qp))];
  const fabric::PeerStatePtr& shared_state = parts_.membership.datagram_peer(slot_of(qp));
  if (!shared_state) {
    // The explanation asks the daemon too, so it is sought only once.
    if (!peer.is_absent) nic_.error_observer->on_undeliverable(qp, path);
    peer = {.is_absent = true};
    return true;
  }
  peer.is_absent = false;
  const Family family = path.destination.family();
  const uint32_t drains = (*shared_state)->socket_drains[family].load(std::memory_order_relaxed);
  return peer.backlogs[family].admits(bytes, window_bytes_ / 2, drains, nic_.scheduler);
}

void RoceTransport::set_exit_message(uint8_t shard, const Batch& packet) {
  fabric::ExitPacket& exit_packet = parts_.membership.shared_state().held_acks[shard];
  exit_packet.size.store(0, std::memory_order_release);
  exit_packet.path = packet.path;
  exit_packet.slot = packet.slot;
  copy_bytes(exit_packet.packet.data(), packet.packets);
  exit_packet.size.store(static_cast<uint32_t>(packet.packets.size()), std::memory_order_release);
}

Address RoceTransport::group_for(const Address& mgid) const {
  const std::optional<Address> group = parts_.host.group_for(mgid);
  if (!group) base::refuse(EINVAL, "{} is not a multicast GID", mgid.text());
  return *group;
}

void RoceTransport::listen_to(const Address& address, Group& group) {
  base::Descriptor socket =
      udp::open_group_socket(parts_.host, address, sender_.config().ports[address.family()]);
  group.socket.emplace(parts_.poller, std::move(socket), [this, &group, address] {
    for (unsigned taken = 0; taken < udp::max_batches_at_once; ++taken) {
      if (!receiver_.receive(group.socket->descriptor(), address)) break;
    }
  });
}

void RoceTransport::attach_to_group(core::QueuePair& qp, const Address& mgid) {
  const Address address = group_for(mgid);
  if (!groups_.contains(address)) {
    if (groups_.size() == nic_.profile.max_mcast_grp) {
      base::refuse(ENOMEM, "this process is in {} groups, which is the limit", groups_.size());
    }
    try {
      listen_to(address, groups_[address]);
    } catch (const base::Error&) {
      groups_.erase(address);
      throw;
    }
  }
  std::vector<core::QueuePair*>& members = groups_[address].members;
  if (std::ranges::find(members, &qp) != members.end()) return;
  if (members.size() == nic_.profile.max_mcast_qp_attach) {
    base::refuse(ENOMEM, "the group has {} QPs, which is the limit", members.size());
  }
  members.push_back(&qp);
}

void RoceTransport::detach_from_group(core::QueuePair& qp, const Address& mgid) {
  const auto group = groups_.find(group_for(mgid));
  if (group == groups_.end()) return;
  std::erase(group->second.members, &qp);
  if (group->second.members.empty()) groups_.erase(group);
}

void RoceTransport::abandon() {
  rx_.close();
  for (WireShard* shard : used_shards_) shard->close_sockets();
  sender_.close();
  capture_.reset();
}

}  // namespace urnic::roce
