// Undoes what a mirror port does to traffic: it copies packets, and it alters them.
#pragma once

#include "tools/view/analysis/sighting.hpp"

namespace urnic::view {

// Remembers what was seen within the time that a switch may take to mirror a packet again.
class RecentPackets {
 public:
  // Notes the packet. Returns the `number` of the same one, if that was recent.
  std::optional<uint64_t> see(uint64_t identity, Timestamp time, uint64_t number);

 private:
  struct Seen {
    uint64_t identity = 0;
    Timestamp time = unknown_time;
    uint64_t number = 0;
  };

  std::vector<Seen> table_ = std::vector<Seen>(1 << 16);
};

// Tells the mirrored copies of TCP segments from resends, as they are read.
class SegmentCopies {
 public:
  bool is_copy(const TcpSegment& segment, Timestamp time, uint8_t capture_point);

 private:
  RecentPackets recent_;
  uint64_t originals_ = 0;
  uint64_t repeats_ = 0;
};

// Each removes all sightings of a packet but one, and returns how many it removed.
size_t drop_mirrored_copies(Sightings& packets);
size_t drop_copies_from_other_points(Sightings& packets);

struct Alterations {
  size_t ports = 0;   // Packets whose ICRC is right for another UDP port.
  size_t others = 0;  // Packets with a wrong ICRC that the receiver did not see.
};

// Marks the packets whose ICRC is wrong, except where the capture has altered nearly all of them.
Alterations judge_icrcs(Sightings& packets);

}  // namespace urnic::view
