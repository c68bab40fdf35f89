// Builds captures of an iWARP connection FPDU by FPDU, with any TCP segmentation.
#pragma once

#include <random>

#include "protocol/mpa.hpp"
#include "tools/view/capture_builder.hpp"

namespace urnic::test {

enum Host : uint8_t { active, passive };

using ByteVector = std::vector<std::byte>;

// Builds an FPDU with a valid CRC. Its payload is `fpdu.payload`, or else `payload_bytes` of
// filler.
ByteVector bytes_of_fpdu(const protocol::Fpdu& fpdu, size_t payload_bytes = 0);

// The lines of `urnic view --text`, without endpoints and times.
std::string summary_of(const view::Recording& recording);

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
  // Each call adds one segment.
  StreamCapture& send_from(Host from, ByteVector bytes, uint8_t flags = 0);
  StreamCapture& send_from(Host from, const protocol::MpaFrame& frame);
  StreamCapture& send_from(Host from, const protocol::Fpdu& fpdu, size_t payload_bytes = 0) {
    return send_from(from, bytes_of_fpdu(fpdu, payload_bytes));
  }
  // Adds a Terminate that quotes the FPDU in `segment`.
  StreamCapture& terminate(Host from, protocol::TerminateCause cause, size_t segment);
  StreamCapture& close(Host from) { return send_from(from, ByteVector(), 0x01); }
  StreamCapture& reset(Host from) { return send_from(from, ByteVector(), 0x04); }

  // Joins the segments that follow each other, and cuts them anew into at most `longest` bytes.
  void recut(std::mt19937& random, size_t longest);

  view::Recording recording() const;
  std::string summary() const { return summary_of(recording()); }

  std::vector<Segment> segments;
  size_t snap_length = SIZE_MAX;

 private:
  std::array<uint32_t, 2> next_;
};

}  // namespace urnic::test
