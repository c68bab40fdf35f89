// Reads captures into sightings of packets, and notes what else they hold.
#pragma once

#include "tools/view/analysis/mirroring.hpp"
#include "tools/view/analysis/packet_account.hpp"
#include "tools/view/analysis/pauses.hpp"
#include "tools/view/analysis/stream_finder.hpp"
#include "tools/view/analysis/timeline.hpp"

namespace urnic::view {

// What all files hold together, in order, with each packet once.
struct Captured {
  Sightings packets;
  std::vector<PauseFrame> pauses;
  PacketAccount account;
};

class CaptureReader {
 public:
  CaptureReader(Recording& recording, Progress& progress);

  // Refuses a file that holds no RDMA traffic, and reports what it holds instead.
  void read(InputFile& input);
  // It rebuilds the iWARP connections itself.
  Captured finish();

 private:
  // The file that is being read.
  struct File {
    SteadyClock clock;
    Sightings packets;
    std::vector<PauseFrame> pauses;
    std::map<uint32_t, uint8_t> capture_points;
    std::array<uint64_t, skipped_kinds> skipped{};
    std::map<uint8_t, uint64_t> unknown_opcodes;
    uint32_t unknown_link_type = 0;
    uint64_t frames = 0;
    uint64_t pause_frames = 0;
    uint64_t unchecked = 0;
    uint64_t uncaptured = 0;
  };

  void take(const Frame& frame);
  void take_segment(const TcpSegment& segment, Timestamp time);
  void take_packets(const Datagram& datagram, Timestamp time);
  void take_unreadable(const Segment& segment, bool is_first);
  uint8_t capture_point_of(uint32_t interface);
  std::vector<std::string> describe_skipped() const;
  void add_file(std::vector<std::string>& remarks);
  void note(uint64_t count, std::string_view words);

  Recording& recording_;
  Progress& progress_;
  StreamFinder tcp_;
  SegmentCopies segment_copies_;
  std::vector<Segment> segments_;
  File file_;
  Captured all_;
  uint8_t next_capture_point_ = 0;
  uint64_t mirrored_segments_ = 0;
};

}  // namespace urnic::view
