// The fabric's UDP port, for as long as any program needs it.
#pragma once

#include "adapter/transport/roce/udp/receiver.hpp"
#include "adapter/transport/roce/udp/socket_group.hpp"
#include "base/poller.hpp"

namespace urnic::daemon {

class Network {
 public:
  // `sink` gets the packets for QP1.
  Network(const base::Settings& settings, base::Poller& poller, observe::Counters& counters,
          port::PacketSink& sink);

  const port::Host& host() const { return host_; }
  const port::Plug& plug() const { return sender_.plug(); }
  port::Sender& sender() { return sender_; }

  // IPv4 first. They stay ours.
  std::vector<int> sockets_for(Slot slot);

 private:
  port::Host host_;
  port::PerFamily<std::optional<port::SocketGroup>> groups_;
  port::PerFamily<std::optional<base::Watch>> own_sockets_;
  port::Sender sender_;
  port::Receiver receiver_;
};

}  // namespace urnic::daemon
