#include "tools/view/capture_builder.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "protocol/crc32.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::test {
namespace {

constexpr size_t ip_and_udp_bytes = protocol::ipv4_header_bytes + protocol::udp_header_bytes;

void append(std::string& to, ConstBytes bytes) {
  to.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

std::vector<std::byte> with_ip(const protocol::Flow& flow, ConstBytes payload, size_t id,
                               bool may_fragment) {
  std::vector<std::byte> bytes(ip_and_udp_bytes);
  protocol::write_ip_and_udp(flow, payload.size(), static_cast<uint16_t>(id), bytes.data());
  if (may_fragment) bytes[6] = std::byte{0};
  bytes.insert(bytes.end(), payload.begin(), payload.end());
  return bytes;
}

// By the definition, and not by the code under test.
uint32_t icrc_of(std::vector<std::byte> ip_packet) {
  for (const size_t variant : {1, 8, 10, 11, 26, 27, 32}) ip_packet[variant] = std::byte{0xff};
  return protocol::crc32(protocol::crc32(0, bytes_of(UINT64_MAX)),
                         ConstBytes(ip_packet).first(ip_packet.size() - 4));
}

}  // namespace

ScratchFile::ScratchFile() : path_("/tmp/urnic-test-XXXXXX") {
  close(base::checked(mkstemp(path_.data()), "make a file"));
}

ScratchFile::~ScratchFile() { unlink(path_.c_str()); }

std::string ScratchFile::read() const {
  return (std::ostringstream() << std::ifstream(path_).rdbuf()).str();
}

void ScratchFile::write(std::string_view bytes) const { std::ofstream(path_) << bytes; }

view::Story story_of(const ScratchFile& file) {
  view::Progress progress;
  return view::read_story({&file.path(), 1}, progress);
}

std::string text_of(const view::Story& story) {
  const ScratchFile file;
  view::Output output(file.path());
  view::write_text(story, {}, output);
  output.finish();
  return file.read();
}

std::vector<std::byte> packet_of(const Sketch& sketch) {
  const protocol::Opcode& opcode = protocol::opcode_of(sketch.code);
  const protocol::Packet packet{
      .opcode = &opcode,
      .destination =
          Qpn{(opcode.role == protocol::Role::request ? 0x200 : 0x100) + sketch.connection},
      .psn = protocol::Psn(sketch.psn),
      .request = {.length = sketch.length},
      .source = Qpn{0x100},
      .syndrome = protocol::Syndrome(sketch.syndrome)};
  std::vector<std::byte> bytes(protocol::packet_bytes(opcode, sketch.payload_bytes));
  // Payload that looks like headers, to tempt whoever splits batches.
  const Bytes payload = protocol::write_headers(packet, sketch.payload_bytes, bytes);
  for (size_t at = 0; at < payload.size(); ++at) payload[at] = bytes[at % protocol::bth_bytes];
  return bytes;
}

Capture::Capture() {
  constexpr std::array<uint32_t, 6> header{0xa1b2c3d4, 0x00040002, 0, 0, 65535, 101};
  append(bytes_, bytes_of(header));
}

Capture& Capture::add_batch(const std::vector<Sketch>& sketches, Oddities oddities) {
  constexpr std::array<uint8_t, 4> requester{10, 0, 0, 1};
  constexpr std::array<uint8_t, 4> responder{10, 0, 0, 2};
  protocol::Flow flow{Address::from_ipv4(&requester), Address::from_ipv4(&responder), 50000, 4791};
  if (protocol::opcode_of(sketches.front().code).role != protocol::Role::request)
    std::swap(flow.source, flow.destination);
  flow.traffic_class = oddities.congested ? 3 : 2;

  std::vector<std::byte> batch;
  for (size_t id = 0; id < sketches.size(); ++id) {
    std::vector<std::byte> packet = packet_of(sketches[id]);
    const uint32_t icrc =
        icrc_of(with_ip(flow, packet, id, oddities.may_fragment)) ^ (oddities.bad_icrc ? 1 : 0);
    copy_bytes(&packet[packet.size() - sizeof icrc], bytes_of(icrc));
    batch.insert(batch.end(), packet.begin(), packet.end());
  }
  const std::vector<std::byte> frame = with_ip(flow, batch, 0, oddities.may_fragment);
  const auto captured = static_cast<uint32_t>(std::min(frame.size(), snap_length));
  append(bytes_,
         bytes_of(std::array{1U, ++microseconds_, captured, static_cast<uint32_t>(frame.size())}));
  append(bytes_, ConstBytes(frame).first(captured));
  return *this;
}

view::Story Capture::story() const {
  const ScratchFile file;
  file.write(bytes_);
  return story_of(file);
}

}  // namespace urnic::test
