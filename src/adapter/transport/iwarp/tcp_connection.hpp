// An iWARP connection in a process's adapter: dials its socket, and finds out through the daemon
// whether the peer is a neighbour.
#pragma once

#include "adapter/transport/iwarp/engine/connection.hpp"
#include "adapter/transport/iwarp/tcp/socket_set.hpp"
#include "adapter/transport/iwarp/tcp_ports.hpp"

namespace urnic::runtime {

class IwarpCall : public iwarp::Connection {
 protected:
  explicit IwarpCall(const Parts& parts) : Connection(parts.nic), parts_(parts) {}

  // Gives an empty reply while there is no daemon, and the connection then takes the wire.
  control::Reply ask_daemon(control::Verb verb) const noexcept;
  std::optional<nic::Addressee> neighbour(Qpn qpn) const;

  const Parts& parts_;
  cm::Introduction introduction_;

 private:
  iwarp::Endpoint& endpoint_of(nic::QueuePair& qp) override;
  void drain_neighbours() override { parts_.exchange.drain(); }
};

class OutgoingCall final : public IwarpCall {
 public:
  OutgoingCall(const Parts& parts, stream::Hub& hub, TcpPorts& ports, const cm::Binding& binding,
               const cm::Route& route, const cm::Offer& request, cm::Client& client);
  ~OutgoingCall() override;

 private:
  void find_listener();
  void connect();
  std::optional<nic::Addressee> meet_neighbour(Qpn own) override;

  stream::Hub& hub_;
  base::Descriptor socket_;  // Until it is connected.
  wire::Flow flow_;
  bool is_announced_ = false;
  unsigned looks_ = 0;
  base::Timer next_look_;
};

class IncomingCall final : public IwarpCall {
 public:
  // `on_change` is called when the request has come, or never will.
  IncomingCall(const Parts& parts, iwarp::Pipe& pipe, const cm::Binding& listener,
               std::function<void()> on_change);

  // Once the request has come.
  const cm::Route& route() const { return route_; }

 private:
  void on_request_or_loss() override;
  std::optional<nic::Addressee> meet_neighbour(Qpn own) override;

  cm::Route route_;
  std::function<void()> on_change_;
};

}  // namespace urnic::runtime
