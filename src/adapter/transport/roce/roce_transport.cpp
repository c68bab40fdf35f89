#include "adapter/transport/roce/roce_transport.hpp"

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/path_selector.hpp"
#include "adapter/transport/roce/engine/endpoint.hpp"
#include "base/error.hpp"

namespace urnic::roce {
namespace {

using core::Counter;

// More in flight than this only pushes the bytes out of the processor's cache.
constexpr size_t max_window_bytes = 1024 * 1024;

constexpr unsigned max_batches_at_once = 8;

std::unique_ptr<faults::LossyPort> lossy_port_for(const transport::Parts& parts, Port& inner) {
  if (parts.settings.faults.empty()) return nullptr;
  return std::make_unique<faults::LossyPort>(parts.plan,
                                             faults::seed_for(parts.settings, parts.nic.slot()),
                                             inner, parts.nic.scheduler, parts.nic.counters);
}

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
      buffer_bytes_(parts.plan.buffer_bytes),
      lossy_port_(lossy_port_for(parts, *this)),
      transmitter_(nic_.scheduler, lossy_port_ ? *lossy_port_ : static_cast<Port&>(*this)),
      cm_path_(parts, transmitter_) {
  transmitter_.expect_quick_replies(true);
  parts_.membership.join(std::bind_front(&RoceTransport::use_sockets, this));
}

std::unique_ptr<core::QpTransport> RoceTransport::create_qp_transport(
    core::QueuePair& qp, std::function<bool()> peer_is_listening) {
  return std::make_unique<Endpoint>(qp, transmitter_, std::move(peer_is_listening));
}

void RoceTransport::use_sockets(const udp::SocketConfig& config,
                                std::vector<base::Descriptor> sockets) {
  rx_sockets_ = {};
  if (config == udp::SocketConfig{}) return;
  auto next = sockets.begin();
  for (const Family family : families) {
    if (config.ports[family] == 0) continue;
    if (next == sockets.end()) base::refuse(EMFILE, "no descriptor is left for the UDP port");
    if (buffer_bytes_ != 0) udp::set_receive_buffer(*next, buffer_bytes_);
    // The peer's buffer is taken to be like ours.
    window_bytes_ = std::min(udp::receive_buffer_bytes(*next) / 2, max_window_bytes);
    rx_sockets_[family] = {std::move(*next++), parts_.host.address(family).value_or(Address{})};
  }
  sender_.configure(config);
  for (auto& [address, group] : groups_) listen_to(address, group);
}

bool RoceTransport::receive(bool thorough) {
  // An idle wire is polled so rarely that each poll reads every socket.
  const bool reads_all = thorough || is_idle();
  bool received = false;
  for (RxSocket& rx : rx_sockets_) {
    if (rx.socket && (reads_all || base::is_poll_due(rx.idle_polls)) &&
        receive_from(rx, thorough)) {
      received = true;
    } else {
      ++rx.idle_polls;
    }
  }
  is_idle_ = std::ranges::all_of(
      rx_sockets_, [](const RxSocket& rx) { return rx.idle_polls >= base::polls_until_idle; });
  return received;
}

// After an empty poll one batch is probably all that has come, and the program is waiting for it.
bool RoceTransport::receive_from(RxSocket& rx, bool thorough) {
  const unsigned wanted = thorough || rx.idle_polls == 0 ? max_batches_at_once : 1;
  unsigned taken = 0;
  while (taken < wanted && receiver_.receive(rx.socket, rx.address)) ++taken;
  if (taken < wanted) {
    std::atomic<uint32_t>& drains =
        parts_.membership.shared_state().socket_drains[rx.address.family()];
    drains.store(drains.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  }
  if (taken != 0) rx.idle_polls = taken < wanted ? 1 : 0;
  return taken != 0;
}

void RoceTransport::accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) {
  if (!link_is_up_) return nic_.counters.add(Counter::drops_port_down);
  trace::packet_received(origin.source, bytes);
  if (origin.destination.is_multicast()) {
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

void RoceTransport::send(const Batch& batch) {
  if (!link_is_up_) return nic_.counters.add(Counter::drops_port_down, batch.size());
  // A response is likely, so the socket no longer counts as idle.
  uint64_t& idle_polls = rx_sockets_[batch.path.destination.family()].idle_polls;
  idle_polls = std::min<uint64_t>(idle_polls, 1);
  is_idle_ = false;
  sender_.send(batch);
}

void RoceTransport::send_with_ack(const Batch& ack, const Batch& reply) {
  Batch both = reply;
  both.packets = {reply.packets.data(), reply.packets.size() + ack.packets.size()};
  sender_.delivers_ack_first(both) ? send(both) : Port::send_with_ack(ack, reply);
}

bool RoceTransport::reserve(const Path& path, Qpn qp, size_t bytes) {
  if (path.reach == Path::Reach::nowhere) nic_.error_observer->on_undeliverable(qp, path);
  if (path.reach != Path::Reach::this_host) return true;
  Backlog& backlog = backlogs_[raw(slot_of(qp))];
  const fabric::PeerStatePtr& shared_state = parts_.membership.datagram_peer(slot_of(qp));
  if (!shared_state) {
    // The explanation asks the daemon too, so it is sought only once.
    if (!backlog.is_absent) nic_.error_observer->on_undeliverable(qp, path);
    backlog = {.is_absent = true};
    return true;
  }
  const uint32_t drains =
      (*shared_state)->socket_drains[path.destination.family()].load(std::memory_order_relaxed);
  if (drains != backlog.drains_seen || backlog.is_absent) backlog = {drains};
  if (backlog.bytes < window_bytes_ / 2) {
    backlog.bytes += bytes;
    return true;
  }
  const Time now = nic_.scheduler.now();
  backlog.full_since = std::min(backlog.full_since, now);
  return now - backlog.full_since > core::limits::datagram_pause;
}

void RoceTransport::set_exit_message(const Batch& packet) {
  fabric::ExitPacket& exit_packet = parts_.membership.shared_state().held_ack;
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
    for (unsigned taken = 0; taken < max_batches_at_once; ++taken) {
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
  rx_sockets_ = {};
  sender_.close();
  capture_.reset();
}

}  // namespace urnic::roce
