#include "fabric/daemon/server.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "adapter/core/transport_rules.hpp"
#include "base/error.hpp"
#include "base/local_socket.hpp"

namespace urnic::daemon {
namespace {

using fabric::Command;

// The daemon outlives its last client by this, so that the totals can still be read.
constexpr Duration linger_time = 5s;

void set_text(fabric::Reply& reply, std::string_view text) {
  text.copy(reply.text.data(), reply.text.size() - 1);
}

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
  set_text(reply, text);
}

void turn_away(const base::Descriptor& socket) {
  fabric::Reply reply;
  set_error(reply, EMFILE, {});
  base::send_message(socket, bytes_of(reply), base::Wait::no);
}

}  // namespace

Server::Server(base::Settings settings, base::Descriptor listener, base::Descriptor signals)
    : settings_(std::move(settings)),
      fabric_(settings_),
      scheduler_([] { return std::chrono::steady_clock::now(); }),
      listener_(
          poller_, std::move(listener),
          [this](base::Descriptor socket) { add_client(std::move(socket)); }, base::accept_locally,
          turn_away),
      signals_(poller_, std::move(signals), [this] { done_ = true; }),
      linger_(scheduler_, [this] { done_ = true; }) {
  DeviceFiles::remove_leftovers(fabric_);
}

void Server::run() {
  while (!done_) {
    remove_closed_clients();
    const Time deadline = scheduler_.next_deadline();
    const timespec timeout = to_timespec(std::max(deadline - scheduler_.now(), 0ns));
    pollfd anything{poller_.descriptor(), POLLIN, 0};
    ppoll(&anything, 1, deadline == never ? nullptr : &timeout, nullptr);
    scheduler_.run_timers();
    if (!done_) poller_.dispatch();
  }
}

void Server::remove_closed_clients() {
  clients_.remove_if([](const Client& client) { return !client.connection->descriptor(); });
  if (!clients_.empty() || !held_processes_.empty()) return linger_.stop();
  // Another fabric may want the port at once.
  network_.reset();
  if (!linger_.running()) linger_.start(linger_time);
}

void Server::add_client(base::Descriptor socket) {
  std::list<Client> added(1);
  Client& client = added.front();
  client.connection.emplace(poller_, std::move(socket), [this, &client] { serve(client); });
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
    set_text(reply, error.what());
  }
  if (!base::send_message(socket, bytes_of(reply), base::Wait::no, descriptors))
    remove_client(client);
}

std::vector<int> Server::answer(Client& client, const fabric::Call& call,
                                std::vector<base::Descriptor> received, fabric::Reply& reply) {
  switch (call.command) {
    case Command::hold:
      if (core::rules_of(call.transport).uses_udp_port) network();
      hold(client);
      return {};
    case Command::join: return join(client, call, std::move(received), reply);
    case Command::look_up: {
      const Client* found = member_in(call.slot);
      return found != nullptr ? std::vector{found->member->shared_state_file.get()}
                              : std::vector<int>{};
    }
    case Command::locate_files:
    case Command::locate_counters: locate_files(call, reply); return {};
    case Command::count: count(call.run, reply); return {};
    case Command::bind:
      survivors();
      reply.port = cm_router_.ports().bind(slot_of(client), call.binding);
      return {};
    case Command::list_listeners:
      set_text(reply, cm_router_.ports().describe_listeners());
      return {};
    case Command::release: cm_router_.ports().release(slot_of(client), call.binding); return {};
    case Command::begin_qp_exchange:
      if (const Slot slot = slot_of(client);
          const auto* listener = cm_router_.ports().listener_for(call.qp_exchange.route)) {
        qp_exchanges_.begin(slot, call.qp_exchange);
        reply.port = listener->binding.tcp_port;
      }
      return {};
    case Command::reply_qp_exchange:
      reply.qp_exchange = qp_exchanges_.reply(call.qp_exchange);
      return {};
    case Command::end_qp_exchange:
      reply.qp_exchange = qp_exchanges_.end(call.qp_exchange);
      return {};
  }
  base::refuse(EPROTO, "the daemon does not know call {}", raw(call.command));
}

void Server::locate_files(const fabric::Call& call, fabric::Reply& reply) {
  auto files = files_.find(call.transport);
  if (files == files_.end()) {
    files =
        files_.try_emplace(call.transport, fabric_, core::Host(settings_), call.transport).first;
  }
  if (call.command == Command::locate_counters) {
    count(0, reply);
    files->second.show(reply.totals);
  }
  set_text(reply, files->second.root().native());
}

Network& Server::network() {
  // A survivor closes its sockets of the previous daemon as soon as it runs.
  for (int tries_left = 100; !network_; --tries_left) {
    try {
      network_.emplace(settings_, poller_, counters_, static_cast<PacketSink&>(*this));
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

const Survivors& Server::survivors() {
  if (!survivors_) {
    survivors_.emplace();
    for (unsigned number = 1; number <= last_slot; ++number) {
      const Slot slot{static_cast<uint8_t>(number)};
      auto state = member_in(slot) == nullptr ? state_of_holder(fabric_, slot) : std::nullopt;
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

void Server::adopt_bindings(Slot slot, const fabric::SharedStateView& shared_state) {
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

void Server::hold(const Client& client) {
  const pid_t pid = base::peer_pid(client.connection->descriptor());
  base::Descriptor process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  // Without pidfds the daemon may exit early, and the program then starts another.
  if (!process) return;
  const int number = process.get();
  held_processes_.try_emplace(number, poller_, std::move(process), [this, number] {
    pollfd ended{number, POLLIN, 0};
    if (poll(&ended, 1, 0) > 0) held_processes_.erase(ended.fd);
  });
}

std::vector<int> Server::join(Client& client, const fabric::Call& call,
                              std::vector<base::Descriptor> received, fabric::Reply& reply) {
  const Slot slot = call.slot;
  // The kernel drops a passed descriptor for which there is no room.
  if (received.empty()) base::refuse(EMFILE, "no descriptor is left");
  if (client.member || slot == daemon_slot || raw(slot) > last_slot || received.size() != 1) {
    base::refuse(EPROTO, "the daemon got a malformed request to join");
  }
  // The client has bound the slot's socket name, so the slot's previous owner has exited.
  if (Client* previous = member_in(slot)) remove_client(*previous);
  fabric::SharedStateView shared_state(received.front());
  std::vector<int> sockets;
  if (core::rules_of(call.transport).uses_udp_port) {
    reply.config = network().sender().config();
    sockets = network().sockets_for(slot);
    cm_router_.add_client(slot);
  }
  if (survivors_) survivors_->erase(slot);
  adopt_bindings(slot, shared_state);
  client.member = {slot, call.transport, std::move(received.front()), std::move(shared_state)};
  return sockets;
}

Slot Server::slot_of(const Client& client) {
  if (!client.member) base::refuse(EPROTO, "only a process that has joined can have ports");
  return client.member->slot;
}

Server::Client* Server::member_in(Slot slot) {
  for (Client& client : clients_)
    if (client.member && client.member->slot == slot) return &client;
  return nullptr;
}

void Server::remove_client(Client& client) {
  client.connection->close();
  const std::optional<Member> member = std::exchange(client.member, std::nullopt);
  if (!member) return;
  member->shared_state->statistics.add_to(exited_totals_[member->shared_state->run]);
  cm_router_.remove_client(member->slot);
  qp_exchanges_.remove_all(member->slot);
  if (!core::rules_of(member->transport).uses_udp_port) return;

  for (const fabric::ExitPacket& exit_packet : member->shared_state->held_acks) {
    auto packet = exit_packet.packet;
    if (exit_packet.size != packet.size()) continue;
    network().sender().send({exit_packet.path, exit_packet.slot, packet.size(), packet});
  }
  CmRouter::send_exit_messages(member->shared_state, network());
}

void Server::count(uint64_t run, fabric::Reply& reply) const {
  reply.listeners = static_cast<uint32_t>(cm_router_.listeners());
  if (run == 0) counters_.add_to(reply.totals);
  for (const auto& [their_run, totals] : exited_totals_) {
    if (run != 0 && run != their_run) continue;
    for (size_t index = 0; index < totals.size(); ++index) reply.totals[index] += totals[index];
  }
  for (const Client& client : clients_) {
    if (!client.member || (run != 0 && run != client.member->shared_state->run)) continue;
    client.member->shared_state->statistics.add_to(reply.totals);
    ++reply.processes;
  }
}

void Server::accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) {
  survivors();
  if (!cm_router_.route(packet, origin, bytes, network())) {
    counters_.add(core::Counter::drops_no_such_qp);
  }
}

}  // namespace urnic::daemon
