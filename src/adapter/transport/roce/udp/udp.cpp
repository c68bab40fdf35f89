#include "adapter/transport/roce/udp/udp.hpp"

#include <linux/udp.h>

#include "base/error.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {
namespace {

// The kernel doubles what it is asked for.
int halved(size_t bytes) { return static_cast<int>(bytes / 2); }

base::Descriptor open_socket(Family family) {
  return base::Descriptor(base::checked(
      base::raw_socket(socket_domain(family), SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK),
      "open a UDP socket"));
}

}  // namespace

bool ends_with_ack(ConstBytes batch, size_t segment_bytes) {
  using protocol::ack_bytes;
  if (batch.size() <= segment_bytes || segment_bytes < ack_bytes ||
      (batch.size() - ack_bytes) % segment_bytes != 0) {
    return false;
  }
  const auto role_at = [&](size_t offset) { return protocol::opcode_of(raw(batch[offset])).role; };
  size_t offset = 0;
  while (offset + ack_bytes < batch.size() && role_at(offset) == protocol::Role::request)
    offset += segment_bytes;
  return offset + ack_bytes == batch.size() && role_at(offset) == protocol::Role::acknowledge &&
         protocol::Syndrome(raw(batch[offset + protocol::bth_bytes])).kind() ==
             protocol::Syndrome::Kind::ack;
}

base::Descriptor open_receiving_socket(Family family) {
  base::Descriptor socket = open_socket(family);
  set_receive_buffer(socket, wanted_buffer_bytes);
  set_option(socket, IPPROTO_UDP, UDP_GRO, 1);
  if (family == Family::ipv4) {
    set_option(socket, SOL_IP, IP_RECVTOS, 1);
  } else {
    set_option(socket, SOL_IPV6, IPV6_RECVTCLASS, 1);
    // RoCE peers send no UDP checksum, which IPv6 forbids by default.
    set_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
  }
  return socket;
}

base::Descriptor open_sending_socket(const core::Host& host, Family family) {
  base::Descriptor socket = open_socket(family);
  set_option(socket, SOL_SOCKET, SO_SNDBUF, halved(wanted_buffer_bytes));
  // Nothing is received on this socket.
  set_option(socket, SOL_SOCKET, SO_RCVBUF, 0);
  if (family == Family::ipv4) {
    // Unconnected and with DF set, a socket gives a batch the IP IDs 0, 1, 2..., as the ICRC
    // assumes.
    set_option(socket, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    set_option(socket, SOL_IP, IP_TOS, int{ecn_capable});
    const ip_mreqn through{{}, {}, static_cast<int>(host.interface_index())};
    set_option(socket, SOL_IP, IP_MULTICAST_IF, through);
  } else {
    set_option(socket, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
    set_option(socket, SOL_IPV6, IPV6_TCLASS, int{ecn_capable});
    set_option(socket, SOL_IPV6, IPV6_MULTICAST_IF, static_cast<int>(host.interface_index()));
  }
  bind_to(socket, host.address(family).value(), 0);
  return socket;
}

base::Descriptor open_group_socket(const core::Host& host, const Address& group, uint16_t port) {
  const Family family = group.family();
  const int level = family == Family::ipv4 ? SOL_IP : SOL_IPV6;
  base::Descriptor socket = open_receiving_socket(family);
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  // Otherwise the socket also gets the group's traffic from interfaces where others joined it.
  set_option(socket, level, family == Family::ipv4 ? IP_MULTICAST_ALL : IPV6_MULTICAST_ALL, 0);

  SocketAddress local = group.with_port(port);
  if (family == Family::ipv6) local.ipv6.sin6_scope_id = host.interface_index();
  group_req membership{host.interface_index(), {}};
  std::memcpy(&membership.gr_group, &local, local.size());
  if (bind(socket.get(), &local.any, local.size()) < 0 ||
      !set_option(socket, level, MCAST_JOIN_GROUP, membership)) {
    base::throw_errno("join the multicast group " + group.text());
  }
  return socket;
}

void bind_to(const base::Descriptor& socket, const Address& address, uint16_t port) {
  const SocketAddress local = address.with_port(port);
  if (bind(socket.get(), &local.any, local.size()) == 0) return;
  if (errno == EADDRINUSE) {
    base::refuse(EADDRINUSE,
                 "UDP port {} of {} is held by another user, fabric or program, or by Soft-RoCE; "
                 "give every host another port with --udp-port",
                 port, address.text());
  }
  base::throw_errno(base::format("bind UDP port {} of {}", port, address.text()));
}

uint16_t local_port(const base::Descriptor& socket) {
  SocketAddress local{};
  socklen_t size = sizeof local;
  base::checked(getsockname(socket.get(), &local.any, &size), "read a socket's address");
  return local.port();
}

void set_receive_buffer(const base::Descriptor& socket, size_t bytes) {
  set_option(socket, SOL_SOCKET, SO_RCVBUF, halved(bytes));
}

size_t receive_buffer_bytes(const base::Descriptor& socket) {
  return static_cast<size_t>(base::get_option(socket.get(), SOL_SOCKET, SO_RCVBUF, 0));
}

}  // namespace urnic::udp
