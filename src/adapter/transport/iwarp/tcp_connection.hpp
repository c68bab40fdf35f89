// The active and the passive side of an iWARP connection on a TCP socket. Each asks the daemon
// whether its peer is local.
#pragma once

#include "adapter/transport/iwarp/engine/connection.hpp"
#include "adapter/transport/iwarp/tcp/socket_set.hpp"
#include "adapter/transport/iwarp/tcp_ports.hpp"

namespace urnic::iwarp {

class TcpConnection : public Connection {
 protected:
  explicit TcpConnection(const transport::Parts& parts) : Connection(parts.nic), parts_(parts) {}

  // Gives an empty reply while there is no daemon, and the connection then takes the wire.
  fabric::Reply ask_daemon(fabric::Command command) const noexcept;
  std::optional<core::RemoteQp> local_peer(Qpn qpn) const;

  const transport::Parts& parts_;
  cm::QpExchange qp_exchange_;

 private:
  Endpoint& endpoint_of(core::QueuePair& qp) override;
  void drain_local_peers() override { parts_.channels.drain(); }
};

class ActiveConnection final : public TcpConnection {
 public:
  ActiveConnection(const transport::Parts& parts, tcp::SocketSet& sockets, TcpPorts& ports,
                   const cm::Binding& binding, const cm::Route& route, const cm::ConnParam& request,
                   cm::EventHandler& handler);
  ~ActiveConnection() override;

 private:
  void find_listener();
  void connect();
  std::optional<core::RemoteQp> find_local_peer(Qpn own) override;

  tcp::SocketSet& sockets_;
  base::Descriptor socket_;  // Until it is connected.
  protocol::Flow flow_;
  bool has_begun_exchange_ = false;
  unsigned lookups_ = 0;
  base::Timer lookup_timer_;
};

class PassiveConnection final : public TcpConnection {
 public:
  // `on_change` is called when the request has come, or never will.
  PassiveConnection(const transport::Parts& parts, Pipe& pipe, const cm::Binding& listener,
                    std::function<void()> on_change);

  // Once the request has come.
  const cm::Route& route() const { return route_; }

 private:
  void on_request_or_failure() override;
  std::optional<core::RemoteQp> find_local_peer(Qpn own) override;

  cm::Route route_;
  std::function<void()> on_change_;
};

}  // namespace urnic::iwarp
