// One UDP port shared by many processes. The kernel steers each packet to the socket whose place in
// the group is the top byte of the destination QP. Closing a socket would renumber the rest, so the
// daemon holds them all.
//
// A sandbox such as gVisor cannot steer. Each socket then has a port of its own, and the daemon
// forwards what arrives at the first.
#pragma once

#include "adapter/transport/roce/udp/udp.hpp"
#include "base/identifiers.hpp"

namespace urnic::udp {

class SocketGroup {
 public:
  // Port 0 takes any that is free. Throws if anybody else holds the port.
  SocketGroup(const Address& address, uint16_t port);

  uint16_t port() const { return port_; }
  // The port at which a packet reaches the slot's socket.
  uint16_t port_of(Slot slot) const;
  // Returns the slot's socket, emptied and with its full buffer size restored.
  const base::Descriptor& fresh_socket(Slot slot);

 private:
  Address address_;
  uint16_t port_;
  bool steers_;
  std::vector<base::Descriptor> sockets_;
};

// Whether this kernel steers packets among a port's sockets. It tries, because a sandbox may accept
// the option and ignore it.
bool kernel_steers_packets();

}  // namespace urnic::udp
