#include "adapter/transport/roce/udp/socket_group.hpp"

#include <linux/filter.h>

#include "base/error.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {
namespace {

// A slot beyond the group falls back to the kernel's hash, and whoever gets the packet drops it.
void attach_steering(const base::Descriptor& member) {
  std::array<sock_filter, 2> steps{{
      {BPF_LD | BPF_B | BPF_ABS, 0, 0, protocol::destination_offset},
      {BPF_RET | BPF_A, 0, 0, 0},
  }};
  const sock_fprog program{steps.size(), steps.data()};
  if (!set_option(member, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, program)) {
    base::throw_errno("steer packets between processes");
  }
}

}  // namespace

SocketGroup::SocketGroup(const Address& address, uint16_t port) : address_(address) {
  // The socket is bound before SO_REUSEPORT is set, so that it cannot join another daemon's group.
  base::Descriptor first = open_receiving_socket(address.family());
  bind_to(first, address, port);
  set_option(first, SOL_SOCKET, SO_REUSEPORT, 1);
  port_ = local_port(first);
  sockets_.push_back(std::move(first));
}

const base::Descriptor& SocketGroup::fresh_socket(Slot slot) {
  while (sockets_.size() <= raw(slot)) {
    base::Descriptor socket = open_receiving_socket(address_.family());
    set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    bind_to(socket, address_, port_);
    if (sockets_.size() == 1) attach_steering(socket);
    sockets_.push_back(std::move(socket));
  }
  const base::Descriptor& socket = sockets_[raw(slot)];
  set_receive_buffer(socket, wanted_buffer_bytes);
  // Drains old packets. The loop is bounded, in case somebody keeps sending.
  for (int left = 1 << 16; left > 0 && recv(socket.get(), nullptr, 0, 0) >= 0;) --left;
  return socket;
}

}  // namespace urnic::udp
