// UDP sockets set up for RoCEv2.
#pragma once

#include "adapter/core/host.hpp"
#include "base/descriptor.hpp"

namespace urnic::udp {

// What a process needs to send on its fabric.
struct SocketConfig {
  core::PerFamily<uint16_t> ports{};  // The real UDP ports of the fabric.
  uint32_t unused = 0;
  uint64_t secret = 0;  // Authenticates a ForwardHeader.

  bool operator==(const SocketConfig&) const = default;
};

// Whether a batch is whole segments of requests and then an ACK. Only a batch's last packet may be
// shorter, so an ACK that precedes a reply travels behind it, and the receiver takes it first.
bool ends_with_ack(ConstBytes batch, size_t segment_bytes);

// The socket is not yet bound.
base::Descriptor open_receiving_socket(Family family);

// Bound to a free port of the host's address.
base::Descriptor open_sending_socket(const core::Host& host, Family family);

// Each member of a multicast group needs its own socket, because multicast is not steered.
base::Descriptor open_group_socket(const core::Host& host, const Address& group, uint16_t port);

void bind_to(const base::Descriptor& socket, const Address& address, uint16_t port);
uint16_t local_port(const base::Descriptor& socket);
// The kernel grants this as far as net.core.rmem_max allows.
inline constexpr size_t wanted_buffer_bytes = 8 << 20;
void set_receive_buffer(const base::Descriptor& socket, size_t bytes);
size_t receive_buffer_bytes(const base::Descriptor& socket);

}  // namespace urnic::udp
