// The fabric's UDP port, for as long as any program needs it.
#pragma once

#include "adapter/transport/roce/udp/receiver.hpp"
#include "adapter/transport/roce/udp/socket_group.hpp"
#include "base/poller.hpp"

namespace urnic::daemon {

class Network {
 public:
  // `sink` gets the packets for QP1.
  Network(const base::Settings& settings, base::Poller& poller, core::Counters& counters,
          udp::PacketSink& sink);

  const core::Host& host() const { return host_; }
  udp::Sender& sender() { return sender_; }

  // Returns the slot's sockets, IPv4 first. The daemon keeps owning them.
  std::vector<int> sockets_for(Slot slot);

 private:
  core::Host host_;
  core::PerFamily<std::optional<udp::SocketGroup>> groups_;
  core::PerFamily<std::optional<base::Watch>> own_sockets_;
  udp::Sender sender_;
  udp::Receiver receiver_;
};

}  // namespace urnic::daemon
