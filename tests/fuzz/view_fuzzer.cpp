// Fuzzes the readers of captures and traces, and the analysis and output of `urnic view`.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "fuzz/input.hpp"
#include "protocol/ip.hpp"
#include "protocol/mpa.hpp"
#include "protocol/trace_format.hpp"
#include "tools/view/analysis/load.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::fuzz {
namespace {

using File = std::vector<std::byte>;

void append(File& file, ConstBytes bytes) { file.insert(file.end(), bytes.begin(), bytes.end()); }

constexpr std::array<uint32_t, 6> pcap_header{0xa1b2c3d4, 0x00040002, 0, 0, 65535, 101};

// Builds raw IP frames between two hosts, so that random input reaches the RoCE parser.
File as_capture(Input& input) {
  File file;
  append(file, bytes_of(pcap_header));
  for (uint32_t microseconds = 0; !input.empty(); microseconds += input.next()) {
    const uint8_t choice = input.next();
    protocol::Flow flow{Address::loopback(Family::ipv4), Address::loopback(Family::ipv4), 1,
                        base::roce_udp_port};
    (choice % 2 == 0 ? flow.source : flow.destination).gid.back() = std::byte{2};
    File frame(protocol::ipv4_header_bytes + protocol::udp_header_bytes);
    const ConstBytes packet = input.take(choice / 2 * 4U);
    protocol::write_ip_and_udp(flow, packet.size(), 0, frame.data());
    append(frame, packet);
    if (packet.size() >= 4) store_big<3>(&frame[frame.size() - packet.size() + 1], 0xffff);
    const auto size = static_cast<uint32_t>(frame.size());
    append(file, bytes_of(std::array{1U, microseconds, size, size}));
    append(file, frame);
  }
  return file;
}

// Builds an MPA frame, an FPDU with valid versions and perhaps a valid CRC, or arbitrary bytes.
File stream_bytes(Input& input) {
  const uint8_t choice = input.next();
  if (choice % 8 == 0) {
    const protocol::MpaFrame frame{.kind = protocol::MpaFrame::Kind{(choice & 8) != 0},
                                   .wants_markers = choice >= 0xf0,
                                   .wants_crcs = (choice & 16) != 0,
                                   .rejects = choice >= 0xe0,
                                   .peer_to_peer = (choice & 32) != 0};
    File bytes(frame.size());
    protocol::write_mpa(frame, bytes);
    return bytes;
  }
  const auto small = [&input] { return input.next() % 3U; };
  const protocol::Fpdu fpdu{
      .opcode = static_cast<protocol::Rdmap>(input.next() % protocol::rdmap_table.size()),
      .is_last = (choice & 24) != 0,
      .offset = small(),
      .msn = small(),
      .read_bytes = small()};
  const ConstBytes payload = input.take(fpdu.row().has_payload ? input.next() % 32 : 0);
  if (choice % 8 == 1) return {payload.begin(), payload.end()};
  File bytes(protocol::fpdu_bytes_around(fpdu.row().header_bytes() + payload.size()));
  protocol::write_fpdu_headers(fpdu, payload.size(), bytes.data());
  copy_bytes(&bytes[fpdu.row().header_bytes()], payload);
  if (choice % 8 != 2) protocol::write_fpdu_crc(bytes);
  return bytes;
}

// TCP segments between two ports, which mostly follow each other and are mostly captured whole.
File as_stream_capture(Input& input) {
  constexpr size_t header_bytes = 40;
  File file;
  append(file, bytes_of(pcap_header));
  std::array<uint32_t, 2> sequences{};
  for (uint32_t microseconds = 0; !input.empty(); ++microseconds) {
    const uint8_t choice = input.next();
    const size_t from = choice % 2;
    if ((choice & 0x0e) == 0) sequences[from] += input.next() - 128U;
    File frame(header_bytes);
    frame[0] = std::byte{0x45};
    frame[9] = std::byte{IPPROTO_TCP};
    store_big<4>(&frame[20], from == 0 ? 0x00010002 : 0x00020001);
    store_big<4>(&frame[24], sequences[from]);
    store_big<2>(&frame[32], 0x5000 | (choice >= 0xf0 ? input.next() : 0));
    append(frame, stream_bytes(input));
    const auto size = static_cast<uint32_t>(frame.size());
    sequences[from] += size - static_cast<uint32_t>(header_bytes);
    if (choice < 0x20) frame.resize(std::min<size_t>(size, input.next()));
    append(file, bytes_of(std::array{1U, microseconds, static_cast<uint32_t>(frame.size()), size}));
    append(file, frame);
  }
  return file;
}

// Builds one chunk of records that have a valid length, and any kind and body.
File as_trace(Input& input) {
  File file;
  append(file, bytes_of(trace::FileHeader{}));
  file.resize(trace::file_header_bytes);
  append(file, bytes_of(trace::ChunkHeader{1}));
  for (int64_t time = 1; !input.empty(); time += input.next()) {
    trace::RecordHeader header{
        time == 1 ? trace::Kind::process : static_cast<trace::Kind>(input.next() % 32),
        input.next(), 0, Qpn{input.next() % 4U}, time};
    // Details are small numbers, and the two ends of a stream must agree on its ports.
    if (time == 1 || input.next() % 4 != 0) header.detail %= time == 1 ? 2 : 5;
    File body;
    if (header.kind >= trace::Kind::fpdu_sent) body.resize(sizeof(trace::PacketBody));
    const bool is_fpdu =
        header.kind == trace::Kind::fpdu_sent || header.kind == trace::Kind::fpdu_received;
    is_fpdu ? append(body, stream_bytes(input)) : append(body, input.take(input.next() % 128));
    header.bytes = static_cast<uint16_t>(sizeof header + body.size());
    append(file, bytes_of(header));
    append(file, body);
    file.resize(round_up(file.size(), 8));
  }
  return file;
}

}  // namespace

void fuzz(Input input) {
  constexpr std::array forms{as_capture, as_stream_capture, as_trace};
  const size_t choice = input.next() % (forms.size() + 1);
  const size_t writer = input.next() % 4;
  File file = choice < forms.size() ? forms[choice](input) : File();
  append(file, input.rest());
  const std::array<std::string, 1> paths{std::filesystem::temp_directory_path() /
                                         base::format("urnic-fuzz-{}", getpid())};
  std::ofstream(paths[0]).write(reinterpret_cast<const char*>(file.data()), std::ssize(file));
  try {
    view::Progress progress;
    const view::Recording recording = view::load_recording(paths, progress);
    view::OutputFile unfinished(paths[0] + ".view");
    // A page takes longer than all the rest.
    if (writer == 0) {
      view::write_page(recording, {}, "", {}, unfinished);
    } else {
      view::write_text(recording, {}, unfinished);
      view::write_perfetto(recording, {}, unfinished);
    }
  } catch (const base::Error&) {
    // Any other exception is a finding.
  }
  std::filesystem::remove(paths[0]);
}

}  // namespace urnic::fuzz
