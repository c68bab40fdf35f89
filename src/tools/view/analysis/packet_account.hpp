// Counts what became of each packet of the captures.
#pragma once

#include <cstdint>
#include <string>

namespace urnic::view {

// A frame is one packet, unless it is a batch of several.
struct PacketAccount {
  uint64_t in_operations = 0;
  uint64_t iwarp_segments = 0;
  uint64_t copies = 0;
  uint64_t without_request = 0;
  uint64_t management = 0;
  uint64_t unknown_opcodes = 0;
  uint64_t beyond_snap_length = 0;
  uint64_t pauses = 0;
  uint64_t other_traffic = 0;
  uint64_t unreadable = 0;

  std::string text() const;
};

}  // namespace urnic::view
