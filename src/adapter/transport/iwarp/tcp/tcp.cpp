#include "adapter/transport/iwarp/tcp/tcp.hpp"

#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::tcp {
namespace {

constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

template <typename Ask>
std::optional<TcpName> name_by(Ask ask, const base::Descriptor& socket) {
  SocketAddress name{};
  socklen_t size = sizeof name;
  if (ask(socket.get(), &name.any, &size) != 0) return std::nullopt;
  return TcpName{Address::from_socket(name.any).value_or(Address{}), name.port()};
}

}  // namespace

base::Descriptor bind_tcp(const Address& address, uint16_t port) {
  base::Descriptor socket(
      base::checked(base::raw_socket(socket_domain(address.family()), SOCK_STREAM | socket_flags),
                    "open a TCP socket"));
  if (address.family() == Family::ipv6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  // Accepted sockets inherit this.
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  if (port != 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  const SocketAddress local = address.with_port(port);
  if (bind(socket.get(), &local.any, local.size()) != 0) {
    if (errno == EADDRINUSE) return {};
    base::throw_errno(base::format("bind TCP port {} of {}", port, address.text()));
  }
  if (port == 0) set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  return socket;
}

base::Descriptor accept_tcp(const base::Descriptor& listener) {
  long number = 0;
  do {
    number = syscall(SYS_accept4, listener.get(), nullptr, nullptr, socket_flags);
  } while (number < 0 && (errno == ECONNABORTED || errno == EINTR));
  return base::Descriptor(static_cast<int>(number));
}

int connect_tcp(const base::Descriptor& socket, const protocol::Flow& flow) {
  const bool is_ipv4 = flow.destination.family() == Family::ipv4;
  if (flow.traffic_class != 0) {
    set_option(socket, is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6, is_ipv4 ? IP_TOS : IPV6_TCLASS,
               int{flow.traffic_class});
  }
  const SocketAddress peer = flow.destination.with_port(flow.destination_port);
  const bool is_under_way =
      syscall(SYS_connect, socket.get(), &peer.any, peer.size()) == 0 || errno == EINPROGRESS;
  return is_under_way ? 0 : errno;
}

TcpName own_name(const base::Descriptor& socket) {
  return name_by(getsockname, socket).value_or(TcpName{});
}

std::optional<TcpName> peer_name(const base::Descriptor& socket) {
  return name_by(getpeername, socket);
}

// TCP_MAXSEG would give less at first: half of the peer's opening window.
size_t segment_bytes_of(const base::Descriptor& socket, Family family) {
  constexpr size_t tcp_header_with_timestamps = 32;
  const bool is_ipv4 = family == Family::ipv4;
  const int mtu = base::get_option(socket.get(), is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6,
                                   is_ipv4 ? IP_MTU : IPV6_MTU, 1280);
  return static_cast<size_t>(std::max(mtu, 256)) - protocol::ip_header_bytes(family) -
         tcp_header_with_timestamps;
}

}  // namespace urnic::tcp
