#include "fabric/daemon/device.hpp"

#include <thread>

#include "adapter/core/transport_rules.hpp"
#include "base/error.hpp"

namespace urnic::daemon {

Device::Device(base::Settings settings, Common& common)
    : settings_(std::move(settings)), common_(common) {}

void Device::describe(const base::DeviceList& devices) {
  names_.emplace(devices.name(settings_.device));
  settings_.transport = devices.transport(settings_.device);
}

core::Host& Device::host() {
  if (host_) return *host_;
  host_.emplace(settings_);
  host_->follow(common_.conditions);
  follow_link();
  return *host_;
}

Network& Device::network() {
  // A survivor closes its sockets of the previous daemon as soon as it runs.
  for (int tries_left = 100; !network_; --tries_left) {
    try {
      const uint16_t port = host().is_private() ? common_.private_port : host().nominal_port();
      network_.emplace(host(), port, common_.poller, counters_, static_cast<PacketSink&>(*this));
      if (port == 0) common_.private_port = network_->sender().config().ports[Family::ipv4];
    } catch (const base::Error& error) {
      if (error.code() != EADDRINUSE || survivors().empty() || tries_left == 0) throw;
      for (const auto& [slot, state] : survivors()) {
        if (!is_stopped(state->pid)) continue;
        base::refuse(EADDRINUSE,
                     "process {} is stopped, and still holds UDP port {} from a daemon that has "
                     "died\n  fix: continue or end that process",
                     state->pid, settings_.udp_port);
      }
      std::this_thread::sleep_for(5ms);
    }
  }
  return *network_;
}

void Device::go_idle() {
  network_.reset();
  host_.reset();
}

cm::PortTable& Device::ports() {
  survivors();
  return cm_router_.ports();
}

const Survivors& Device::survivors() {
  if (!survivors_) {
    survivors_.emplace();
    const fabric::Fabric fabric(settings_);
    for (unsigned number = 1; number <= last_slot; ++number) {
      const Slot slot{static_cast<uint8_t>(number)};
      auto state = members_.contains(slot) ? std::nullopt : state_of_holder(fabric, slot);
      if (state) adopt_bindings(slot, survivors_->emplace(slot, std::move(*state)).first->second);
    }
  }
  std::erase_if(*survivors_, [this](const auto& each) {
    const bool has_exited = !each.second->is_alive();
    if (has_exited) cm_router_.ports().release_all(each.first);
    return has_exited;
  });
  return *survivors_;
}

void Device::adopt_bindings(Slot slot, const fabric::SharedStateView& shared_state) {
  cm_router_.ports().release_all(slot);
  const size_t count = std::min<size_t>(shared_state->binding_count, shared_state->bindings.size());
  for (const cm::Binding binding : std::span(shared_state->bindings).first(count)) {
    try {
      if (binding.token != 0 && fabric::is_well_formed(binding))
        cm_router_.ports().bind(slot, binding);
    } catch (const base::Error&) {
      // Its owner hears of the conflict when it binds the port again.
    }
  }
}

std::vector<int> Device::join(Slot slot, Transport transport, base::Descriptor shared_state_file,
                              fabric::Reply& reply) {
  fabric::SharedStateView shared_state(shared_state_file);
  host();
  std::vector<int> sockets;
  if (core::rules_of(transport).uses_udp_port) {
    reply.config = network().sender().config();
    sockets = network().sockets_for(slot);
    cm_router_.add_client(slot);
  }
  if (survivors_) survivors_->erase(slot);
  adopt_bindings(slot, shared_state);
  members_.emplace(slot, Member{transport, std::move(shared_state_file), std::move(shared_state),
                                condition().address});
  return sockets;
}

void Device::leave(Slot slot) {
  const Member member = std::move(members_.extract(slot).mapped());
  Run& run = exited_[member.shared_state->run];
  member.shared_state->statistics.add_to(run.totals);
  ++run.processes;
  cm_router_.remove_client(slot);
  qp_exchanges_.remove_all(slot);
  if (!core::rules_of(member.transport).uses_udp_port || !condition().is_up()) return;

  for (const fabric::ExitPacket& exit_packet : member.shared_state->held_acks) {
    auto packet = exit_packet.packet;
    if (exit_packet.size != packet.size()) continue;
    network().sender().send({exit_packet.path, exit_packet.slot, packet.size(), packet});
  }
  CmRouter::send_exit_messages(member.shared_state, network());
}

Member* Device::member_in(Slot slot) {
  const auto found = members_.find(slot);
  return found != members_.end() ? &found->second : nullptr;
}

void Device::count(uint64_t run, fabric::Reply& reply) const {
  reply.listeners = static_cast<uint32_t>(cm_router_.listeners());
  reply.transport = settings_.transport;
  if (host_) reply.address = host_->addresses().front();
  std::string names;
  for (const std::string& name : names_) names += (names.empty() ? "" : " ") + name;
  reply.set_text(names);

  if (run == 0) counters_.add_to(reply.totals);
  for (const auto& [their_run, exited] : exited_) {
    if (run != 0 && run != their_run) continue;
    core::add(exited.totals, reply.totals);
    reply.processes_ever += exited.processes;
  }
  for (const auto& [slot, member] : members_) {
    const fabric::SharedStateView& state = member.shared_state;
    if (run != 0 && run != state->run) continue;
    state->statistics.add_to(reply.totals);
    ++reply.processes;
    ++reply.processes_ever;
    const bool lags =
        state->conditions_generation != common_.conditions.generation || !member.failed_qps.empty();
    if (lags && state->is_alive()) reply.lagging_pid = state->pid;
  }
}

void Device::move_to(const Address& address) {
  core::Conditions moved = common_.conditions;
  moved.devices[settings_.device].address = address;
  const std::optional<Address> before = host().address(Family::ipv4);
  Network& moving = network();
  host().follow(moved);
  try {
    if (host().address(Family::ipv4) != before) moving.follow_address();
  } catch (const std::exception&) {
    host().follow(common_.conditions);
    throw;
  }
}

void Device::change(const core::Condition& wanted, Qpn failed_qp) {
  const bool fails_one_qp = failed_qp != Qpn{} && failed_qp != fabric::all_qps;
  const Member* owner = member_in(slot_of(failed_qp));
  if (fails_one_qp &&
      (owner == nullptr || !owner->shared_state->statistics.live_qps[index_of(failed_qp)])) {
    base::refuse(ENOENT, "the device has no QP {:#x}; `urnic stats` lists them", raw(failed_qp));
  }
  if (wanted.address != condition().address) move_to(wanted.address);
  condition() = wanted;
  for (auto& [slot, member] : members_) {
    if (fails_one_qp ? &member == owner : failed_qp == fabric::all_qps)
      member.failed_qps.push_back(failed_qp);
  }
}

bool Device::follow_link() {
  if (!host_ || host_->is_private()) return false;
  const uint8_t is_down = host_->link_is_up() ? 0 : 1;
  return std::exchange(condition().link_is_down, is_down) != is_down;
}

void Device::note_change() {
  if (host_) host_->follow(common_.conditions);
  for (auto& [slot, member] : members_) member.is_behind = true;
}

std::vector<int> Device::catch_up(Slot slot, fabric::Reply& reply) {
  Member& member = members_.at(slot);
  if (!member.failed_qps.empty()) {
    reply.failed_qp = member.failed_qps.front();
    member.failed_qps.pop_front();
  }
  reply.inspections = std::exchange(member.inspections, 0);
  member.is_behind = !member.failed_qps.empty();
  const bool has_moved = std::exchange(member.address, condition().address) != condition().address;
  if (!has_moved || !core::rules_of(member.transport).uses_udp_port) return {};
  reply.config = network().sender().config();
  return network().sockets_for(slot);
}

void Device::accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) {
  if (!condition().is_up()) return counters_.add(core::Counter::drops_port_down);
  survivors();
  if (!cm_router_.route(packet, origin, bytes, network()))
    counters_.add(core::Counter::drops_no_such_qp);
}

}  // namespace urnic::daemon
