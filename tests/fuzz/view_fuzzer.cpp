// The readers of captures and traces, and all that `urnic view` makes of what they read.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "fuzz/input.hpp"
#include "observe/trace_format.hpp"
#include "view/read.hpp"
#include "view/writers.hpp"
#include "wire/ip.hpp"

namespace urnic::fuzz {
namespace {

using File = std::vector<std::byte>;

void append(File& file, ConstBytes bytes) { file.insert(file.end(), bytes.begin(), bytes.end()); }

// Raw IP frames between two hosts, so that chance gets as far as the RoCE headers.
File as_capture(Input& input) {
  File file;
  append(file, bytes_of(std::array<uint32_t, 6>{0xa1b2c3d4, 0x00040002, 0, 0, 65535, 101}));
  for (uint32_t microseconds = 0; !input.empty(); microseconds += input.next()) {
    const uint8_t choice = input.next();
    wire::Flow flow{Address::loopback(Family::ipv4), Address::loopback(Family::ipv4), 1,
                    base::roce_udp_port};
    (choice % 2 == 0 ? flow.source : flow.destination).gid.back() = std::byte{2};
    File frame(wire::ipv4_header_bytes + wire::udp_header_bytes);
    const ConstBytes packet = input.take(choice / 2 * 4U);
    wire::write_ip_and_udp(flow, packet.size(), 0, frame.data());
    append(frame, packet);
    if (packet.size() >= 4) store_big<3>(&frame[frame.size() - packet.size() + 1], 0xffff);
    const auto size = static_cast<uint32_t>(frame.size());
    append(file, bytes_of(std::array{1U, microseconds, size, size}));
    append(file, frame);
  }
  return file;
}

// One chunk of records that have a sound length, and any kind and body.
File as_trace(Input& input) {
  File file;
  append(file, bytes_of(trace::FileHeader{}));
  file.resize(trace::file_header_bytes);
  append(file, bytes_of(trace::ChunkHeader{1}));
  for (int64_t time = 1; !input.empty(); time += input.next()) {
    trace::RecordHeader header{
        time == 1 ? trace::Kind::process : static_cast<trace::Kind>(input.next() % 32),
        input.next(), 0, Qpn{input.next() % 4U}, time};
    const ConstBytes body = input.take(input.next() % 128);
    header.bytes = static_cast<uint16_t>(sizeof header + body.size());
    append(file, bytes_of(header));
    append(file, body);
    file.resize(round_up(file.size(), 8));
  }
  return file;
}

}  // namespace

void fuzz(Input input) {
  const uint8_t choice = input.next() % 3;
  File file = choice == 0 ? as_capture(input) : (choice == 1 ? as_trace(input) : File());
  append(file, input.rest());
  const std::array<std::string, 1> paths{std::filesystem::temp_directory_path() /
                                         base::format("urnic-fuzz-{}", getpid())};
  std::ofstream(paths[0]).write(reinterpret_cast<const char*>(file.data()), std::ssize(file));
  try {
    view::Progress progress;
    const view::Story story = view::read_story(paths, progress);
    view::Output unfinished(paths[0] + ".view");
    view::write_text(story, {}, unfinished);
    view::write_perfetto(story, {}, unfinished);
    view::write_page(story, {}, "", {}, unfinished);
  } catch (const base::Error&) {
    // Any other exception is a finding.
  }
  std::filesystem::remove(paths[0]);
}

}  // namespace urnic::fuzz
