// Rebuilds operations from the packets of one or more captures.
#pragma once

#include "tools/view/analysis/handshakes.hpp"
#include "tools/view/analysis/pairing.hpp"
#include "tools/view/analysis/stream_finder.hpp"
#include "tools/view/input/batch.hpp"
#include "tools/view/model/decode.hpp"

namespace urnic::view {

class CaptureReader {
 public:
  CaptureReader(Story& story, Progress& progress);

  // Refuses a file that holds neither RoCEv2 nor iWARP, and says what it holds instead.
  void read(Input& input);
  void finish();

 private:
  // Source, destination, whether it carries requests, and a datagram's source QP.
  using StreamKey = std::tuple<uint32_t, QpAt, bool, Qpn>;

  void take(const Frame& frame);
  bool is_roce(Datagram& datagram);
  void take_packets(const Datagram& datagram, Instant time);
  void take_management(const Segment& segment, const Step& step, uint32_t source,
                       uint32_t destination);
  Stream& stream_for(const Decoded& decoded, uint32_t source, uint32_t destination);
  uint8_t vantage_of(uint32_t interface);
  std::vector<std::string> what_was_skipped() const;
  void rebuild(Stream& stream);

  Story& story_;
  Progress& progress_;
  Handshakes handshakes_;
  StreamFinder tcp_;
  std::deque<Stream> streams_;
  std::map<StreamKey, Stream*> current_streams_;
  std::map<QpAt, QpAt> introduced_;  // The pairs that the connection manager has named.
  std::map<uint16_t, uint16_t> other_ports_;
  std::map<std::pair<uint32_t, uint32_t>, uint8_t> vantages_;
  std::vector<Segment> segments_;
  uint32_t files_ = 0;
  uint32_t packets_ = 0;
  uint64_t repeats_ = 0;

  // Of the file that is being read.
  struct Tally {
    std::array<uint64_t, skipped_kinds> skipped{};
    uint32_t unknown_link_type = 0;
    uint64_t frames = 0;
    uint64_t unchecked = 0;
    uint64_t hidden = 0;
  } tally_;
};

}  // namespace urnic::view
