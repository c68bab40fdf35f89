#include "adapter/transport/roce/udp/socket_group.hpp"

#include <linux/filter.h>
#include <poll.h>

#include "base/error.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {
namespace {

// A slot beyond the group falls back to the kernel's hash, and whoever gets the packet drops it.
bool attach_steering(const base::Descriptor& member) {
  std::array<sock_filter, 2> steps{{
      {BPF_LD | BPF_B | BPF_ABS, 0, 0, protocol::destination_offset},
      {BPF_RET | BPF_A, 0, 0, 0},
  }};
  const sock_fprog program{steps.size(), steps.data()};
  return set_option(member, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program);
}

}  // namespace

// Without steering, two packets from one port reach the same socket.
bool kernel_steers_packets() {
  const std::array pair{open_receiving_socket(Family::ipv4), open_receiving_socket(Family::ipv4)};
  SocketAddress shared = Address::loopback(Family::ipv4).with_port(0);
  // A host whose loopback is down or filtered cannot be tested.
  if (bind(pair[0].get(), &shared.any, shared.size()) != 0) return true;
  shared.ipv4.sin_port = htons(local_port(pair[0]));
  for (const base::Descriptor& socket : pair) set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
  if (bind(pair[1].get(), &shared.any, shared.size()) != 0 || !attach_steering(pair[1]))
    return false;
  std::array<uint8_t, protocol::destination_offset + 1> probe{};
  for (; probe.back() < pair.size(); ++probe.back())
    sendto(pair[0].get(), probe.data(), probe.size(), 0, &shared.any, shared.size());
  const auto has_packet = [](const base::Descriptor& socket) {
    pollfd readable{socket.get(), POLLIN, 0};
    return poll(&readable, 1, 100) == 1;
  };
  return has_packet(pair[0]) == has_packet(pair[1]);
}

SocketGroup::SocketGroup(const Address& address, uint16_t port)
    : address_(address), steers_(kernel_steers_packets()) {
  // The socket is bound before SO_REUSEPORT is set, so that it cannot join another daemon's group.
  base::Descriptor first = open_receiving_socket(address.family());
  bind_to(first, address, port);
  if (steers_) set_option(first, SOL_SOCKET, SO_REUSEPORT, 1);
  port_ = local_port(first);
  sockets_.push_back(std::move(first));
}

uint16_t SocketGroup::port_of(Slot slot) const {
  if (steers_) return port_;
  return raw(slot) < sockets_.size() ? local_port(sockets_[raw(slot)]) : 0;
}

const base::Descriptor& SocketGroup::fresh_socket(Slot slot) {
  while (sockets_.size() <= raw(slot)) {
    base::Descriptor socket = open_receiving_socket(address_.family());
    if (steers_) set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    bind_to(socket, address_, steers_ ? port_ : 0);
    if (steers_ && sockets_.size() == 1 && !attach_steering(socket))
      base::throw_errno("steer packets between processes");
    sockets_.push_back(std::move(socket));
  }
  const base::Descriptor& socket = sockets_[raw(slot)];
  set_receive_buffer(socket, wanted_buffer_bytes);
  // Drains old packets. The loop is bounded, in case somebody keeps sending.
  for (int left = 1 << 16; left > 0 && recv(socket.get(), nullptr, 0, 0) >= 0;) --left;
  return socket;
}

}  // namespace urnic::udp
