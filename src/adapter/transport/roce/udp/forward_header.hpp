// How one process hands a packet that it has checked to another at the same address. The kernel
// steers a whole batch by its first packet, and the daemon gets all of QP1's.
#pragma once

#include "base/identifiers.hpp"
#include "base/path.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {

// The packet follows. Only one that comes from the adapter's own address, with its secret, is
// opened.
struct ForwardHeader {
  static constexpr uint8_t mark = 0xff;  // No opcode.

  uint8_t opcode = mark;
  std::array<uint8_t, 4> unused{};
  Slot slot{};
  Origin origin;
  uint64_t secret = 0;
};

static_assert(offsetof(ForwardHeader, slot) == protocol::destination_offset);

}  // namespace urnic::udp
