#include "tools/view/input/capture_file.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace urnic::view {
namespace {

using FrameHandler = std::function<void(const Frame&)>;
using Problem = std::optional<std::string>;

constexpr uint32_t microsecond_magic = 0xa1b2c3d4;
constexpr uint32_t nanosecond_magic = 0xa1b23c4d;
// Some old Linux systems add 8 bytes to each record's header.
constexpr uint32_t modified_magic = 0xa1b2cd34;
constexpr uint32_t section_block = 0x0a0d0d0a;
constexpr uint32_t byte_order_magic = 0x1a2b3c4d;

constexpr unsigned erf_metadata = 27;
constexpr unsigned erf_padding = 48;

constexpr size_t max_record_bytes = size_t{16} << 20;
constexpr uint64_t ns_per_second = 1'000'000'000;

constexpr const char* cut_off = "is cut off in the middle of a packet; all before that is shown";
constexpr const char* damaged = "has a record of impossible length; all before that is shown";

// Reads integers in a file's byte order. Beyond the end they are zero.
struct Fields {
  ConstBytes bytes;
  bool swapped = false;

  template <typename Integer>
  Integer at(size_t offset) const {
    std::array<std::byte, sizeof(Integer)> stored{};
    if (offset + stored.size() <= bytes.size())
      copy_bytes(stored.data(), bytes.subspan(offset, stored.size()));
    if (swapped) std::ranges::reverse(stored);
    return std::bit_cast<Integer>(stored);
  }
  uint32_t word(size_t offset) const { return at<uint32_t>(offset); }
};

bool is_pcap_magic(uint32_t magic) {
  return magic == microsecond_magic || magic == nanosecond_magic || magic == modified_magic;
}

Problem read_pcap(InputFile& input, const FrameHandler& handle) {
  constexpr size_t file_header_bytes = 24;
  Fields header{input.take(file_header_bytes)};
  if (header.bytes.size() < file_header_bytes) return "is cut off in its header";
  header.swapped = !is_pcap_magic(header.word(0));
  const uint32_t ns_per_tick = header.word(0) == nanosecond_magic ? 1 : 1000;
  const size_t record_header_bytes = header.word(0) == modified_magic ? 24 : 16;
  // The upper bits describe the frame check sequence.
  Frame frame{.link_type = header.word(20) & 0xffff};

  for (;;) {
    const Fields record{input.take(record_header_bytes), header.swapped};
    if (record.bytes.empty()) return std::nullopt;
    if (record.bytes.size() < record_header_bytes) return cut_off;
    frame.time = static_cast<Timestamp>(record.word(0) * ns_per_second +
                                        uint64_t{record.word(4)} * ns_per_tick);
    const size_t captured = record.word(8);
    frame.size = std::max<size_t>(record.word(12), captured);
    if (captured > max_record_bytes) return damaged;
    frame.front = input.take(captured);
    if (frame.front.size() < captured) return cut_off;
    handle(frame);
  }
}

struct Interface {
  uint32_t link_type = 0;
  uint64_t ticks_per_second = 1'000'000;
  uint64_t offset_seconds = 0;

  explicit Interface(const Fields& body) : link_type(body.at<uint16_t>(0)) {
    constexpr uint16_t resolution_option = 9;
    constexpr uint16_t offset_option = 14;
    for (size_t at = 8; at + 4 < body.bytes.size();
         at += 4 + round_up(body.at<uint16_t>(at + 2), 4)) {
      const auto option = body.at<uint16_t>(at);
      if (option == offset_option) offset_seconds = body.at<uint64_t>(at + 4);
      if (option == resolution_option) set_resolution(body.at<uint8_t>(at + 4));
    }
  }

  void set_resolution(uint8_t code) {
    const bool is_binary = (code & 0x80) != 0;
    ticks_per_second = 1;
    for (int power = std::min(code & 0x7f, is_binary ? 63 : 19); power > 0; --power) {
      ticks_per_second *= is_binary ? 2 : 10;
    }
  }

  Timestamp time_of(uint64_t ticks) const {
    const auto fraction = static_cast<uint64_t>(__uint128_t{ticks % ticks_per_second} *
                                                ns_per_second / ticks_per_second);
    return static_cast<Timestamp>((ticks / ticks_per_second + offset_seconds) * ns_per_second +
                                  fraction);
  }
};

enum class Block : uint32_t { interface = 1, old_packet = 2, simple_packet = 3, packet = 6 };

// A simple packet has no time, and keeps that of the frame before it.
bool fill_frame(Block type, const Fields& body, const std::vector<Interface>& interfaces,
                Frame& frame) {
  const bool is_simple = type == Block::simple_packet;
  const size_t header_bytes = is_simple ? 4 : 20;
  frame.interface = type == Block::packet ? body.word(0) : body.at<uint16_t>(0);
  if (is_simple) frame.interface = 0;
  if (body.bytes.size() < header_bytes || frame.interface >= interfaces.size()) return false;

  const Interface& interface = interfaces[frame.interface];
  const ConstBytes data = body.bytes.subspan(header_bytes);
  frame.link_type = interface.link_type;
  frame.front = data.first(std::min<size_t>(data.size(), body.word(is_simple ? 0 : 12)));
  frame.size = std::max<size_t>(body.word(is_simple ? 0 : 16), frame.front.size());
  if (!is_simple) frame.time = interface.time_of(uint64_t{body.word(4)} << 32 | body.word(8));
  return true;
}

Problem read_pcapng(InputFile& input, const FrameHandler& handle) {
  constexpr size_t framing_bytes = 12;
  std::vector<Interface> interfaces;
  bool swapped = false;
  Frame frame;
  for (;;) {
    Fields start{input.peek(framing_bytes)};
    if (start.bytes.empty()) return std::nullopt;
    if (start.bytes.size() < framing_bytes) return cut_off;
    if (start.word(0) == section_block) {
      swapped = start.word(8) != byte_order_magic;
      interfaces.clear();
    }
    start.swapped = swapped;
    const Block type{start.word(0)};
    const size_t size = start.word(4);
    if (size < framing_bytes || size > max_record_bytes) return damaged;
    const ConstBytes block = input.take(size);
    if (block.size() < size) return cut_off;

    const Fields body{block.subspan(8, size - framing_bytes), swapped};
    if (type == Block::interface) {
      interfaces.emplace_back(body);
    } else if (type == Block::packet || type == Block::old_packet || type == Block::simple_packet) {
      if (!fill_frame(type, body, interfaces, frame)) {
        return "has a packet of an interface that it never describes; all before that is shown";
      }
      handle(frame);
    }
  }
}

// An ERF file has no header, so it is known by a plausible record.
std::optional<size_t> erf_record_bytes(ConstBytes header) {
  constexpr uint32_t year_2000 = 946'684'800;
  if (header.size() < erf_header_bytes) return std::nullopt;
  const unsigned type = raw(header[8]) & 0x7fU;
  const size_t size = load_big<2>(&header[10]);
  const bool is_plausible = type != 0 && type <= erf_padding && size >= erf_header_bytes &&
                            (Fields{header}.word(4) >= year_2000 || type == erf_padding);
  return is_plausible ? std::optional(size) : std::nullopt;
}

bool is_erf(InputFile& input) {
  const std::optional<size_t> first = erf_record_bytes(input.peek(erf_header_bytes));
  if (!first) return false;
  const ConstBytes start = input.peek(*first + erf_header_bytes);
  return start.size() == *first ||
         (start.size() > *first && erf_record_bytes(start.subspan(*first)));
}

Problem read_erf(InputFile& input, const FrameHandler& handle) {
  for (;;) {
    const ConstBytes header = input.peek(erf_header_bytes);
    if (header.empty()) return std::nullopt;
    if (header.size() < erf_header_bytes) return cut_off;
    const size_t size = load_big<2>(&header[10]);
    if (size < erf_header_bytes) return damaged;
    const Fields record{input.take(size)};
    if (record.bytes.size() < size) return cut_off;
    const unsigned type = raw(record.bytes[8]) & 0x7fU;
    if (type == erf_metadata || type == erf_padding) continue;
    const uint64_t fraction = (uint64_t{record.word(0)} * ns_per_second + (1U << 31)) >> 32;
    handle({static_cast<Timestamp>(record.word(4) * ns_per_second + fraction), erf_link_type, 0,
            size, record.bytes});
  }
}

bool is_pcap(uint32_t magic) {
  return is_pcap_magic(magic) || is_pcap_magic(__builtin_bswap32(magic));
}

}  // namespace

bool is_capture(InputFile& input) {
  const uint32_t magic = Fields{input.peek(4)}.word(0);
  return magic == section_block || is_pcap(magic) || is_erf(input);
}

std::optional<std::string> read_frames(InputFile& input, const FrameHandler& handle) {
  const uint32_t magic = Fields{input.peek(4)}.word(0);
  const auto read = magic == section_block ? read_pcapng : is_pcap(magic) ? read_pcap : read_erf;
  Problem problem = read(input, handle);
  if (input.is_damaged())
    return "has a gzip stream that is cut off or damaged; all before that is shown";
  return problem;
}

}  // namespace urnic::view
