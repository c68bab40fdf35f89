// The header with which a process forwards a checked packet to another at the same address. The
// kernel steers a whole GRO batch by its first packet, and the daemon gets all packets for QP1.
#pragma once

#include "base/identifiers.hpp"
#include "base/path.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {

// The packet follows. It is accepted only from the adapter's own address, with the right secret.
struct ForwardHeader {
  static constexpr uint8_t mark = 0xff;  // No BTH opcode has this value.

  uint8_t opcode = mark;
  std::array<uint8_t, 4> unused{};
  Slot slot{};
  Origin origin;
  uint32_t also_unused = 0;
  uint64_t secret = 0;
};
static_assert(std::has_unique_object_representations_v<ForwardHeader>);

static_assert(offsetof(ForwardHeader, slot) == protocol::destination_offset);

}  // namespace urnic::udp
