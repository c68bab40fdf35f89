// Rebuilds operations from the packets of one or more captures.
#pragma once

#include "tools/view/analysis/handshakes.hpp"
#include "tools/view/analysis/pairing.hpp"
#include "tools/view/analysis/stream_finder.hpp"
#include "tools/view/input/batch.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {

class CaptureAnalyzer {
 public:
  CaptureAnalyzer(Recording& recording, Progress& progress);

  // Refuses a file that holds neither RoCEv2 nor iWARP, and reports what it holds instead.
  void read(InputFile& input);
  void finish();

 private:
  // Source, destination, whether it carries requests, and a datagram's source QP.
  using StreamKey = std::tuple<uint32_t, QpAddress, bool, Qpn>;

  void take(const Frame& frame);
  bool is_roce(Datagram& datagram);
  void take_packets(const Datagram& datagram, Timestamp time);
  void take_mad(const Segment& segment, const Step& step, uint32_t source, uint32_t destination);
  PacketStream& stream_for(const Decoded& decoded, uint32_t source, uint32_t destination);
  uint8_t capture_point_of(uint32_t interface);
  std::vector<std::string> describe_skipped() const;
  void rebuild(PacketStream& stream);

  Recording& recording_;
  Progress& progress_;
  Handshakes handshakes_;
  StreamFinder tcp_;
  std::deque<PacketStream> streams_;
  std::map<StreamKey, PacketStream*> current_streams_;
  std::map<QpAddress, QpAddress> cm_peers_;  // The QP pairs that CM messages have named.
  std::map<uint16_t, uint16_t> other_ports_;
  std::map<std::pair<uint32_t, uint32_t>, uint8_t> capture_points_;
  std::vector<Segment> segments_;
  uint32_t files_ = 0;
  uint32_t packets_ = 0;
  uint64_t repeats_ = 0;

  // Counts for the file that is being read.
  struct Counts {
    std::array<uint64_t, skipped_kinds> skipped{};
    uint32_t unknown_link_type = 0;
    uint64_t frames = 0;
    uint64_t unchecked = 0;
    uint64_t uncaptured = 0;
  } counts_;
};

}  // namespace urnic::view
