#include "fabric/daemon/server.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/rtnetlink.h>

#include "adapter/core/transport_rules.hpp"
#include "base/error.hpp"
#include "base/local_socket.hpp"

namespace urnic::daemon {
namespace {

using fabric::Command;

// The daemon outlives its last client by this, so that the totals can still be read.
constexpr Duration linger_time = 5s;

constexpr Duration counter_interval = 500ms;

// The daemon cannot raise the hard limits that it has inherited.
void set_error(fabric::Reply& reply, int code, std::string text) {
  rlimit limit{};
  if (getrlimit(code == EMFILE ? RLIMIT_NOFILE : RLIMIT_AS, &limit) == 0 &&
      (code == EMFILE || (code == ENOMEM && limit.rlim_max != RLIM_INFINITY))) {
    text = base::format(
        "the fabric's daemon has run out of {}: it has `ulimit -{} {}` from the program that "
        "started it\n"
        "  fix: wait until the fabric's programs have ended, or choose another --fabric",
        code == EMFILE ? "descriptors" : "address space", code == EMFILE ? 'n' : 'v',
        code == EMFILE ? limit.rlim_max : limit.rlim_max / 1024);
  }
  reply.error = code;
  reply.set_text(text);
}

void turn_away(const base::Descriptor& socket) {
  fabric::Reply reply;
  set_error(reply, EMFILE, {});
  base::send_message(socket, bytes_of(reply), base::Wait::no);
}

// Without --interface, a program may ask for any number of devices.
base::Settings with_all_devices(base::Settings settings) {
  if (settings.interface.empty()) settings.devices = base::DeviceList({.count = base::max_devices});
  return settings;
}

// The socket is readable after any interface has changed. A sandbox may have none.
base::Descriptor subscribe_to_links() {
  base::Descriptor events(
      socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE));
  const sockaddr_nl groups{AF_NETLINK, 0, 0, RTMGRP_LINK};
  if (::bind(events.get(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0)
    return {};
  return events;
}

uint16_t port_free_on_every_address() {
  const base::Descriptor probe = udp::open_receiving_socket(Family::ipv4);
  udp::bind_to(probe, Address::wildcard(Family::ipv4), 0);
  return udp::local_port(probe);
}

}  // namespace

Server::Server(base::Settings settings, base::Descriptor listener, base::Descriptor signals)
    : settings_(with_all_devices(std::move(settings))),
      scheduler_([] { return std::chrono::steady_clock::now(); }),
      listener_(
          common_.poller, std::move(listener),
          [this](base::Descriptor socket) { add_client(std::move(socket)); }, base::accept_locally,
          turn_away),
      signals_(common_.poller, std::move(signals), [this] { done_ = true; }),
      counter_timer_(scheduler_,
                     [this] {
                       for (auto& [digest, files] : files_) show_counters(files);
                       counter_timer_.start(counter_interval);
                     }),
      linger_(scheduler_, [this] { done_ = true; }) {
  DeviceFiles::remove_leftovers(settings_);
  if (base::Descriptor events =
          settings_.interface.empty() ? base::Descriptor() : subscribe_to_links())
    link_events_.emplace(common_.poller, std::move(events), [this] { follow_links(); });
}

void Server::run() {
  while (!done_) {
    remove_closed_clients();
    const Time deadline = scheduler_.next_deadline();
    const timespec timeout = to_timespec(std::max(deadline - scheduler_.now(), 0ns));
    pollfd anything{common_.poller.descriptor(), POLLIN, 0};
    ppoll(&anything, 1, deadline == never ? nullptr : &timeout, nullptr);
    scheduler_.run_timers();
    if (!done_) common_.poller.dispatch();
  }
}

void Server::remove_closed_clients() {
  clients_.remove_if([](const Client& client) { return !client.connection->descriptor(); });
  if (!clients_.empty() || !held_processes_.empty()) return linger_.stop();
  if (linger_.running()) return;
  linger_.start(linger_time);
  // Another fabric may want the port at once, and the next program must not inherit a fault.
  for (Device& device : devices_) device.go_idle();
  common_.private_port = 0;
  if (std::exchange(common_.conditions.devices, {}) != core::Conditions().devices)
    publish_conditions();
}

bool Server::is_in_use() const {
  return !held_processes_.empty() || std::ranges::any_of(clients_, [](const Client& client) {
    return client.device != nullptr;
  });
}

void Server::add_client(base::Descriptor socket) {
  std::list<Client> added(1);
  Client& client = added.front();
  client.connection.emplace(common_.poller, std::move(socket), [this, &client] { serve(client); });
  clients_.splice(clients_.end(), added);
}

void Server::serve(Client& client) {
  fabric::Call call;
  const base::Descriptor& socket = client.connection->descriptor();
  auto received = base::receive_message(socket, writable_bytes_of(call), base::Wait::no);
  if (!received) return;
  if (received->size != sizeof call || !fabric::is_well_formed(call)) return remove_client(client);

  fabric::Reply reply{.sequence = call.sequence};
  std::vector<int> descriptors;
  try {
    descriptors = answer(client, call, std::move(received->descriptors), reply);
  } catch (const base::Error& error) {
    set_error(reply, error.code(), error.what());
  } catch (const std::exception& error) {
    reply.error = EIO;
    reply.set_text(error.what());
  }
  // A device's first use finds the state of its link.
  if (call.command == Command::hold || call.command == Command::join) show_conditions();
  reply.conditions = common_.conditions;
  if (!base::send_message(socket, bytes_of(reply), base::Wait::no, descriptors))
    return remove_client(client);
  notify_if_behind(client);
}

std::vector<int> Server::answer(Client& client, const fabric::Call& call,
                                std::vector<base::Descriptor> received, fabric::Reply& reply) {
  switch (call.command) {
    case Command::hold: hold(client, call.devices); return {};
    case Command::join: return join(client, call, std::move(received), reply);
    case Command::look_up: {
      const Member* found = device_at(call.device).member_in(call.slot);
      return found != nullptr ? std::vector{found->shared_state_file.get()} : std::vector<int>{};
    }
    case Command::locate_files:
    case Command::locate_counters:
    case Command::locate_mounted_files: {
      DeviceFiles& files = files_for(call.devices);
      if (call.command != Command::locate_files) show_counters(files);
      if (call.command == Command::locate_mounted_files) counter_timer_.start(counter_interval);
      reply.set_text(files.path().native());
      return {files.descriptor()};
    }
    case Command::count:
      reply.devices = static_cast<uint8_t>(devices_.size());
      reply.is_in_use = is_in_use() ? 1 : 0;
      if (call.device < devices_.size()) devices_[call.device].count(call.run, reply);
      return {};
    case Command::change_condition: change(call); return {};
    case Command::catch_up: return device_of(client).catch_up(client.slot, reply);
    case Command::inspect: inspect(call); return {};
    default: answer_cm(client, call, reply); return {};
  }
}

void Server::answer_cm(const Client& client, const fabric::Call& call, fabric::Reply& reply) {
  Device& device = device_of(client);
  const cm::QpExchange& exchange = call.qp_exchange;
  const auto tcp_port_on = [&](Device& destination) -> uint16_t {
    const auto* listener = destination.ports().listener_for(exchange.route);
    return listener != nullptr ? listener->binding.tcp_port : 0;
  };
  switch (call.command) {
    case Command::bind: reply.port = bind(client, call.binding); return;
    case Command::release: return device.ports().release(client.slot, call.binding);
    case Command::list_listeners: return reply.set_text(device.ports().describe_listeners());
    case Command::find_listener:
      if (const auto sibling = device.host().sibling_with(exchange.route.destination))
        reply.port = tcp_port_on(device_at(*sibling));
      return;
    case Command::begin_qp_exchange:
      reply.port = tcp_port_on(device);
      if (reply.port != 0) device.qp_exchanges().begin(client.slot, exchange);
      return;
    case Command::reply_qp_exchange:
      reply.qp_exchange = device.qp_exchanges().reply(exchange);
      return;
    case Command::end_qp_exchange: reply.qp_exchange = device.qp_exchanges().end(exchange); return;
    default: base::refuse(EPROTO, "the daemon does not know call {}", raw(call.command));
  }
}

void Server::remove_client(Client& client) {
  client.connection->close();
  if (Device* device = std::exchange(client.device, nullptr)) device->leave(client.slot);
}

void Server::add_devices(const base::DeviceList& devices) {
  base::require_at_most("the number of adapters", devices.size(), settings_.devices.size());
  for (uint8_t index = 0; index < devices.size(); ++index) {
    if (index == devices_.size()) devices_.emplace_back(settings_.for_device(index), common_);
    devices_[index].describe(devices);
  }
  if (devices.size() > 1 && settings_.interface.empty() && common_.private_port == 0)
    common_.private_port = port_free_on_every_address();
}

Device& Server::device_at(uint8_t index) {
  if (index >= devices_.size()) base::refuse(ENODEV, "the fabric has no device {}", index);
  return devices_[index];
}

Device& Server::device_of(const Client& client) {
  if (client.device == nullptr) base::refuse(EPROTO, "that call is for a process that has joined");
  return *client.device;
}

void Server::hold(const Client& client, const base::DeviceList& devices) {
  add_devices(devices);
  for (uint8_t index = 0; index < devices.size(); ++index) {
    // In a running fabric, a link that is down is a port that is down.
    if (const core::Host& host = devices_[index].host(); !is_in_use()) host.require_enabled();
    if (core::rules_of(devices.transport(index)).uses_udp_port) devices_[index].network();
  }
  const pid_t pid = base::peer_pid(client.connection->descriptor());
  base::Descriptor process(static_cast<int>(syscall(__NR_pidfd_open, pid, 0)));
  // Without pidfds the daemon may exit early, and the program then starts another.
  if (!process) return;
  const int number = process.get();
  held_processes_.try_emplace(number, common_.poller, std::move(process), [this, number] {
    pollfd ended{number, POLLIN, 0};
    if (poll(&ended, 1, 0) > 0) held_processes_.erase(ended.fd);
  });
}

std::vector<int> Server::join(Client& client, const fabric::Call& call,
                              std::vector<base::Descriptor> received, fabric::Reply& reply) {
  const Slot slot = call.slot;
  // The kernel drops a passed descriptor for which there is no room.
  if (received.empty()) base::refuse(EMFILE, "no descriptor is left");
  if (client.device != nullptr || slot == daemon_slot || raw(slot) > last_slot ||
      received.size() != 1 || call.device >= call.devices.size()) {
    base::refuse(EPROTO, "the daemon got a malformed request to join");
  }
  add_devices(call.devices);
  Device& device = devices_[call.device];
  // The client has bound the slot's socket name, so the slot's previous owner has exited.
  for (Client& other : clients_) {
    if (other.device == &device && other.slot == slot) remove_client(other);
  }
  std::vector<int> sockets =
      device.join(slot, call.devices.transport(call.device), std::move(received.front()), reply);
  client.device = &device;
  client.slot = slot;
  return sockets;
}

// A wildcard takes its port on every device, so a port that we choose is free on all if it can be.
uint16_t Server::bind(const Client& client, cm::Binding binding) {
  cm::PortTable& ports = device_of(client).ports();
  const auto is_taken = [&](Device& device) {
    return device.ports().is_bound(binding.space, binding.port);
  };
  for (int tries_left = binding.port == 0 ? 1024 : 0; tries_left != 0; --tries_left) {
    binding.port = ports.free_port(binding.space);
    if (std::ranges::none_of(devices_, is_taken)) break;
  }
  return ports.bind(client.slot, binding);
}

DeviceFiles& Server::files_for(const base::DeviceList& devices) {
  const uint64_t digest = fabric::digest(bytes_of(devices));
  if (const auto found = files_.find(digest); found != files_.end()) return found->second;
  add_devices(devices);
  base::Settings theirs = settings_;
  theirs.devices = devices;
  for (uint8_t index = 0; index < devices.size(); ++index) devices_[index].host();
  return files_.try_emplace(digest, theirs, digest, common_.conditions).first->second;
}

void Server::show_counters(DeviceFiles& files) {
  for (uint8_t index = 0; index < files.device_count(); ++index) {
    fabric::Reply counts;
    devices_[index].count(0, counts);
    files.show(index, counts.totals);
  }
}

void Server::change(const fabric::Call& call) {
  if (call.change.generation != common_.conditions.generation)
    base::refuse(EAGAIN, "the conditions have changed meanwhile");
  device_at(call.device).change(call.change.condition, call.change.failed_qp);
  common_.conditions.partitioned = call.change.partitioned;
  publish_conditions();
}

void Server::inspect(const fabric::Call& call) {
  Device& device = device_at(call.device);
  Member* member = device.member_in(call.slot);
  if (member == nullptr) return;
  member->inspections |= 1U << raw(call.inspection);
  member->is_behind = true;
  for (const Client& client : clients_) {
    if (client.device == &device && client.slot == call.slot) notify_if_behind(client);
  }
}

void Server::follow_links() {
  while (recv(link_events_->descriptor().get(), nullptr, 0, 0) >= 0 || errno == ENOBUFS) continue;
  bool has_changed = false;
  for (Device& device : devices_) has_changed |= device.follow_link();
  if (has_changed) publish_conditions();
}

void Server::show_conditions() {
  for (auto& [digest, files] : files_) files.show(common_.conditions);
}

// The files come first, since a program that gets an event may read them.
void Server::publish_conditions() {
  ++common_.conditions.generation;
  show_conditions();
  for (Device& device : devices_) device.note_change();
  for (const Client& client : clients_) notify_if_behind(client);
}

void Server::notify_if_behind(const Client& client) {
  if (client.device == nullptr || !client.device->member_in(client.slot)->is_behind) return;
  constexpr std::array<std::byte, fabric::notice_bytes> notice{};
  base::send_message(client.connection->descriptor(), notice, base::Wait::no);
}

}  // namespace urnic::daemon
