// TCP sockets. None of these blocks, and none is a cancellation point.
#pragma once

#include <optional>

#include "base/descriptor.hpp"
#include "protocol/ip.hpp"

namespace urnic::tcp {

// Port 0 takes a free port. Returns no descriptor if the port is taken, and throws on any other
// failure. Until the socket listens, this function can bind its port again.
base::Descriptor bind_tcp(const Address& address, uint16_t port);
// Returns no descriptor if no connection is pending, or on an error.
base::Descriptor accept_tcp(const base::Descriptor& listener);
// Returns 0 if the connect is in progress, or else an errno value.
int connect_tcp(const base::Descriptor& socket, const protocol::Flow& flow);

struct TcpName {
  Address address;
  uint16_t port;
};
TcpName own_name(const base::Descriptor& socket);
// Nothing unless the socket is connected.
std::optional<TcpName> peer_name(const base::Descriptor& socket);

// The most that one segment holds on the connection's path.
size_t segment_bytes_of(const base::Descriptor& socket, Family family);

}  // namespace urnic::tcp
