// Captures of an iWARP connection, which a test writes FPDU by FPDU and then cuts as it likes.
#pragma once

#include <random>

#include "protocol/mpa.hpp"
#include "tools/view/capture_builder.hpp"

namespace urnic::test {

enum Host : uint8_t { active, passive };

using ByteVector = std::vector<std::byte>;

// With a sound CRC. The payload is the FPDU's own, or else that many bytes.
ByteVector bytes_of_fpdu(const protocol::Fpdu& fpdu, size_t payload_bytes = 0);

// The lines of `urnic view --text`, without what tells where and when.
std::string gist_of(const view::Story& story);

// Raw IP between 10.0.0.1:50000, which connects, and 10.0.0.2:7471.
class StreamCapture {
 public:
  struct Segment {
    Host from;
    uint32_t sequence;
    uint8_t flags;
    ByteVector bytes;
    uint16_t active_port = 50000;
  };

  // Starts with the SYNs. The sequence numbers wrap soon.
  explicit StreamCapture(uint32_t first_sequence = 0xffffff00);

  StreamCapture& handshake(protocol::MpaFrame request = {}, protocol::MpaFrame reply = {});
  // Each is one segment.
  StreamCapture& say(Host from, ByteVector bytes, uint8_t flags = 0);
  StreamCapture& say(Host from, const protocol::MpaFrame& frame);
  StreamCapture& say(Host from, const protocol::Fpdu& fpdu, size_t payload_bytes = 0) {
    return say(from, bytes_of_fpdu(fpdu, payload_bytes));
  }
  // Quotes this segment's FPDU.
  StreamCapture& terminate(Host from, protocol::TerminateCause cause, size_t segment);
  StreamCapture& close(Host from) { return say(from, ByteVector(), 0x01); }
  StreamCapture& reset(Host from) { return say(from, ByteVector(), 0x04); }

  // Joins the segments that follow each other, and cuts them anew into at most `longest` bytes.
  void recut(std::mt19937& random, size_t longest);

  view::Story story() const;
  std::string gist() const { return gist_of(story()); }

  std::vector<Segment> segments;
  size_t snap_length = SIZE_MAX;

 private:
  std::array<uint32_t, 2> next_;
};

}  // namespace urnic::test
