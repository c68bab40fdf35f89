#include "adapter/transport/iwarp/tcp_ports.hpp"

#include <algorithm>

#include "adapter/transport/iwarp/tcp/tcp.hpp"
#include "base/error.hpp"
#include "base/local_socket.hpp"

namespace urnic::iwarp {
namespace {

constexpr int max_tries = 16;

std::string marker_name(uint16_t port) { return base::format("urnic-tcp-port-{}", port); }

cm::Binding in_iwarp_space(cm::Binding binding) {
  binding.space = cm::iwarp_space;
  return binding;
}

// Returns a listening socket for each address, all on one port, or none if that is taken on any.
std::vector<base::Descriptor> listen_on(const std::vector<Address>& addresses, uint16_t port) {
  std::vector<base::Descriptor> sockets;
  for (const Address& address : addresses) {
    const base::Descriptor& socket = sockets.emplace_back(tcp::bind_tcp(address, port));
    if (!socket || listen(socket.get(), SOMAXCONN) != 0) return {};
    port = tcp::own_name(socket).port;
  }
  return sockets;
}

}  // namespace

bool TcpPorts::belongs_to_a_fabric(uint16_t port) {
  return !base::listen_locally(marker_name(port));
}

Address TcpPorts::real_address(const Address& local) const {
  const bool is_interface_address = local == parts_.host.address(local.family());
  return is_interface_address ? local : Address::loopback(local.family());
}

std::vector<Address> TcpPorts::real_addresses(const cm::Binding& binding) const {
  if (!binding.address.is_wildcard()) return {real_address(binding.address)};
  std::vector<Address> addresses;
  for (const Address& own : parts_.host.addresses()) {
    if (!binding.covers(own)) continue;
    addresses.push_back(own);
    if (!own.is_loopback() && parts_.host.device() == 0)
      addresses.push_back(Address::loopback(own.family()));
  }
  if (addresses.empty()) {
    base::refuse(EADDRNOTAVAIL, "the interface {} has no address of that IP version",
                 parts_.host.interface());
  }
  return addresses;
}

void TcpPorts::register_with_daemon(const cm::Binding& binding) {
  cm::Binding registered = in_iwarp_space(binding);
  parts_.ports.bind(registered);
}

void TcpPorts::bind(cm::Binding& binding) {
  cm::Binding wanted = binding;
  if (binding.token == 0) {
    wanted.token = parts_.ports.new_token();
    BoundPort bound;
    wanted.port == 0 ? choose_port(wanted, bound) : register_with_daemon(wanted);
    bound_ports_.emplace(wanted.token, std::move(bound));
  } else if (BoundPort& bound = bound_ports_.at(wanted.token); bound.listeners.empty()) {
    start_listening(wanted, bound);
  }
  binding = wanted;
}

// A TCP port that is free in the kernel may still be bound in the daemon's table.
void TcpPorts::choose_port(cm::Binding& binding, BoundPort& bound) {
  for (int tries = 1;; ++tries) {
    bound.reservation = tcp::bind_tcp(Address::wildcard(binding.address.family()), 0);
    if (!bound.reservation) base::refuse(EADDRNOTAVAIL, "all ephemeral TCP ports are taken");
    bound.port_was_chosen = true;
    binding.port = tcp::own_name(bound.reservation).port;
    try {
      return register_with_daemon(binding);
    } catch (const base::Error& error) {
      const bool is_taken = error.code() == EADDRINUSE || error.code() == EADDRNOTAVAIL;
      if (!is_taken || tries == max_tries) throw;
    }
  }
}

void TcpPorts::start_listening(cm::Binding& binding, BoundPort& bound) {
  const std::vector<Address> addresses = real_addresses(binding);
  base::Descriptor marker = base::listen_locally(marker_name(binding.port));
  const bool may_move =
      (!marker || bound.port_was_chosen) && std::ranges::all_of(addresses, &Address::is_loopback);
  std::vector<base::Descriptor> sockets;
  if (marker || !may_move) sockets = listen_on(addresses, binding.port);
  for (int tries = 0; sockets.empty() && may_move && tries < max_tries; ++tries) {
    sockets = listen_on(addresses, 0);
    if (!sockets.empty())
      marker = base::listen_locally(marker_name(tcp::own_name(sockets[0]).port));
  }
  if (sockets.empty()) {
    base::refuse(EADDRINUSE, "TCP port {} is in use; on iWARP, librdmacm's ports are TCP's",
                 binding.port);
  }
  binding.tcp_port = tcp::own_name(sockets.front()).port;

  std::list<base::Listener> listeners;
  for (base::Descriptor& socket : sockets) {
    listeners.emplace_back(
        parts_.poller, std::move(socket),
        [this, binding](base::Descriptor connection) {
          on_accept_(std::move(connection), binding);
        },
        tcp::accept_tcp);
  }
  register_with_daemon(binding);
  bound = {{}, false, std::move(marker), std::move(listeners)};
}

void TcpPorts::release(const cm::Binding& binding) {
  parts_.ports.release(in_iwarp_space(binding));
  bound_ports_.erase(binding.token);
}

// A local peer identifies us by our socket's address, so the port must not be shared.
base::Descriptor TcpPorts::socket_for_connect(const cm::Binding& binding, const Address& source) {
  BoundPort& bound = bound_ports_.at(binding.token);
  base::Descriptor socket;
  if (bound.port_was_chosen || !binding.shares_port) {
    socket =
        tcp::bind_tcp(source, source.is_loopback() && !bound.port_was_chosen ? 0 : binding.port);
  }
  bound.reservation.close();
  if (!socket) socket = tcp::bind_tcp(source, 0);
  if (!socket) base::refuse(EADDRNOTAVAIL, "all ephemeral TCP ports are taken");
  return socket;
}

// The poller closes the listeners.
void TcpPorts::abandon() {
  for (auto& [token, bound] : bound_ports_) {
    bound.reservation.close();
    bound.marker.close();
  }
}

}  // namespace urnic::iwarp
