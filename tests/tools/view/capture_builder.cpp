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

// Computes the ICRC from its definition, independently of the code under test.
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

view::Recording load_recording(const ScratchFile& file) {
  view::Progress progress;
  return view::load_recording({&file.path(), 1}, progress);
}

std::string text_of(const view::Recording& recording) {
  const ScratchFile file;
  view::OutputFile output(file.path());
  view::write_text(recording, {}, output);
  output.finish();
  return file.read();
}

std::vector<std::byte> packet_of(const PacketSpec& spec) {
  const protocol::Opcode& opcode = protocol::opcode_of(spec.code);
  const protocol::Packet packet{
      .opcode = &opcode,
      .destination =
          Qpn{(opcode.role == protocol::Role::request ? 0x200 : 0x100) + spec.connection},
      .psn = protocol::Psn(spec.psn),
      .request = {.length = spec.length},
      .source = Qpn{0x100},
      .syndrome = protocol::Syndrome(spec.syndrome)};
  std::vector<std::byte> bytes(protocol::packet_bytes(opcode, spec.payload_bytes));
  // The payload looks like headers, which must not mislead the splitting of batches.
  const Bytes payload = protocol::write_headers(packet, spec.payload_bytes, bytes);
  for (size_t at = 0; at < payload.size(); ++at) payload[at] = bytes[at % protocol::bth_bytes];
  return bytes;
}

Capture::Capture() {
  constexpr std::array<uint32_t, 6> header{0xa1b2c3d4, 0x00040002, 0, 0, 65535, 101};
  append(bytes_, bytes_of(header));
}

Capture& Capture::add_batch(const std::vector<PacketSpec>& specs, Options options) {
  constexpr std::array<uint8_t, 4> requester{10, 0, 0, 1};
  constexpr std::array<uint8_t, 4> responder{10, 0, 0, 2};
  protocol::Flow flow{Address::from_ipv4(&requester), Address::from_ipv4(&responder), 50000, 4791};
  if (protocol::opcode_of(specs.front().code).role != protocol::Role::request)
    std::swap(flow.source, flow.destination);
  flow.traffic_class = options.congested ? 3 : 2;

  std::vector<std::byte> batch;
  for (size_t id = 0; id < specs.size(); ++id) {
    std::vector<std::byte> packet = packet_of(specs[id]);
    const uint32_t icrc =
        icrc_of(with_ip(flow, packet, id, options.may_fragment)) ^ (options.bad_icrc ? 1 : 0);
    copy_bytes(&packet[packet.size() - sizeof icrc], bytes_of(icrc));
    batch.insert(batch.end(), packet.begin(), packet.end());
  }
  const std::vector<std::byte> frame = with_ip(flow, batch, 0, options.may_fragment);
  const auto captured = static_cast<uint32_t>(std::min(frame.size(), snap_length));
  append(bytes_,
         bytes_of(std::array{1U, ++microseconds_, captured, static_cast<uint32_t>(frame.size())}));
  append(bytes_, ConstBytes(frame).first(captured));
  return *this;
}

view::Recording Capture::recording() const {
  const ScratchFile file;
  file.write(bytes_);
  return load_recording(file);
}

}  // namespace urnic::test
