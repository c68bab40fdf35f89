// Builds captures packet by packet, and loads files with the viewer.
#pragma once

#include <string>
#include <vector>

#include "protocol/ip.hpp"
#include "tools/view/analysis/load.hpp"

namespace urnic::test {

class ScratchFile {
 public:
  ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ~ScratchFile();

  const std::string& path() const { return path_; }
  std::string read() const;
  void write(std::string_view bytes) const;

 private:
  std::string path_;
};

view::Recording load_recording(const ScratchFile& file);
std::string text_of(const view::Recording& recording);

// The opcodes that the tests use, by their codes.
enum Code : uint8_t {
  send_first = 0x00,
  send_middle = 0x01,
  send_last = 0x02,
  send_only = 0x04,
  write_first = 0x06,
  write_middle = 0x07,
  write_last = 0x08,
  write_only = 0x0a,
  read_request = 0x0c,
  response_first = 0x0d,
  response_middle = 0x0e,
  response_last = 0x0f,
  response_only = 0x10,
  acknowledge = 0x11,
  uc_send_first = 0x20,
  uc_send_last = 0x22,
  ud_send = 0x64,
  cnp = 0x81,
};

struct PacketSpec {
  uint8_t code;
  uint32_t psn;
  uint32_t payload_bytes = 0;
  uint32_t length = 0;  // The RETH's length.
  uint8_t syndrome = 0x1f;
  uint32_t connection = 0;
};

// From the BTH to the ICRC, which is left as zero. Connection n is from QP 0x100 + n to 0x200 + n.
std::vector<std::byte> packet_of(const PacketSpec& spec);

// Raw IP between the requester 10.0.0.1 and the responder 10.0.0.2, a microsecond apart.
class Capture {
 public:
  struct Options {
    bool bad_icrc = false;
    bool congested = false;
    bool may_fragment = false;
  };

  Capture();

  Capture& add(const PacketSpec& spec) { return add_batch({spec}, {}); }
  // Adds the packets as one datagram.
  Capture& add_batch(const std::vector<PacketSpec>& specs, Options options);

  const std::string& bytes() const { return bytes_; }
  view::Recording recording() const;
  std::string text() const { return text_of(recording()); }

  size_t snap_length = SIZE_MAX;

 private:
  std::string bytes_;
  uint32_t microseconds_ = 0;
};

}  // namespace urnic::test
