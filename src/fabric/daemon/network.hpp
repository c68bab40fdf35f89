// A device's UDP port, for as long as any program needs it.
#pragma once

#include "adapter/transport/roce/udp/receiver.hpp"
#include "adapter/transport/roce/udp/socket_group.hpp"
#include "base/poller.hpp"

namespace urnic::daemon {

class Network {
 public:
  // Port 0 takes any that is free. `sink` gets the packets for QP1.
  Network(const core::Host& host, uint16_t ipv4_port, base::Poller& poller,
          core::Counters& counters, udp::PacketSink& sink);

  const core::Host& host() const { return host_; }
  udp::Sender& sender() { return sender_; }

  // Returns the slot's sockets, IPv4 first. The daemon keeps owning them.
  std::vector<int> sockets_for(Slot slot);

  // Moves to the host's new IPv4 address. If that cannot be bound, it throws and stays as it was.
  void follow_address();

 private:
  void open(const Address& address, uint16_t port);

  const core::Host& host_;
  base::Poller& poller_;
  core::PerFamily<std::optional<udp::SocketGroup>> groups_;
  core::PerFamily<std::optional<base::Watch>> own_sockets_;
  udp::Sender sender_;
  udp::Receiver receiver_;
};

}  // namespace urnic::daemon
