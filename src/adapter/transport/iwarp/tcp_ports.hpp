// The TCP sockets behind iWARP's bindings.
//
// A program's port is the TCP port. But fabrics are separate, so if another fabric has that port, a
// loopback listener takes a different one, which the active side learns from the daemon.
#pragma once

#include <list>

#include "adapter/transport/parts.hpp"
#include "base/listener.hpp"

namespace urnic::iwarp {

class TcpPorts {
 public:
  // Gets each accepted socket, and the binding of its listener.
  using OnAccept = std::function<void(base::Descriptor, const cm::Binding&)>;

  TcpPorts(const transport::Parts& parts, OnAccept on_accept)
      : parts_(parts), on_accept_(std::move(on_accept)) {}

  void bind(cm::Binding& binding);
  void release(const cm::Binding& binding);

  // The address that TCP really uses for one of this host's addresses.
  Address real_address(const Address& local) const;
  // A socket for a connection from `binding`. It has that port unless another has taken it.
  base::Descriptor socket_for_connect(const cm::Binding& binding, const Address& source);
  // Whether the listener on this port of this host is a process of some fabric.
  static bool belongs_to_a_fabric(uint16_t port);

  // In a forked child.
  void abandon();

 private:
  struct BoundPort {
    base::Descriptor reservation;  // Keeps a port that the kernel chose.
    bool port_was_chosen = false;
    base::Descriptor marker;  // An abstract socket that tells other fabrics not to connect here.
    std::list<base::Listener> listeners;
  };

  void register_with_daemon(const cm::Binding& binding);
  void choose_port(cm::Binding& binding, BoundPort& bound);
  std::vector<Address> real_addresses(const cm::Binding& binding) const;
  void start_listening(cm::Binding& binding, BoundPort& bound);

  transport::Parts parts_;
  OnAccept on_accept_;
  std::map<uint64_t, BoundPort> bound_ports_;  // By token.
};

}  // namespace urnic::iwarp
