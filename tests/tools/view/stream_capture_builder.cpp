#include "tools/view/stream_capture_builder.hpp"

#include <sstream>

namespace urnic::test {
namespace {

constexpr uint8_t syn = 0x02;
constexpr size_t ip_and_tcp_bytes = 40;

void append(std::string& to, ConstBytes bytes) {
  to.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

// Returns the line without its first `count` columns.
std::string_view without_columns(std::string_view line, size_t count) {
  for (; count > 0; --count) line.remove_prefix(line.find("  ") + 2);
  return line;
}

}  // namespace

ByteVector bytes_of_fpdu(const protocol::Fpdu& fpdu, size_t payload_bytes) {
  const size_t start = fpdu.row().header_bytes();
  payload_bytes = std::max(payload_bytes, fpdu.payload.size());
  ByteVector bytes(protocol::fpdu_bytes_around(start + payload_bytes));
  protocol::write_fpdu_headers(fpdu, payload_bytes, bytes.data());
  // The payload looks like headers, which must not mislead the search for FPDUs.
  for (size_t at = 0; at < payload_bytes; ++at) bytes[start + at] = bytes[at % start];
  copy_bytes(&bytes[start], fpdu.payload);
  protocol::write_fpdu_crc(bytes);
  return bytes;
}

std::string summary_of(const view::Recording& recording) {
  std::istringstream lines(text_of(recording));
  std::string summary;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("op ")) {
      const size_t status = line.rfind("  ");
      const size_t duration = line.rfind("  ", status - 1);
      summary += without_columns(line.erase(duration, status - duration), 3);
    } else if (line.starts_with("finding ")) {
      summary.append("- ").append(without_columns(line, 1));
    } else if (line.starts_with("note ") && !line.starts_with("note  the input has")) {
      summary += line;
    } else {
      continue;
    }
    summary += '\n';
  }
  return summary;
}

StreamCapture::StreamCapture(uint32_t first_sequence) : next_{first_sequence, ~first_sequence} {
  for (const Host from : {active, passive}) segments.push_back({from, next_[from]++, syn, {}});
}

StreamCapture& StreamCapture::handshake(protocol::MpaFrame request, protocol::MpaFrame reply) {
  reply.kind = protocol::MpaFrame::Kind::reply;
  return send_from(active, request).send_from(passive, reply);
}

StreamCapture& StreamCapture::send_from(Host from, ByteVector bytes, uint8_t flags) {
  const auto size = static_cast<uint32_t>(bytes.size());
  segments.push_back({from, next_[from], flags, std::move(bytes)});
  next_[from] += size;
  return *this;
}

StreamCapture& StreamCapture::send_from(Host from, const protocol::MpaFrame& frame) {
  ByteVector bytes(frame.size());
  protocol::write_mpa(frame, bytes);
  return send_from(from, bytes);
}

StreamCapture& StreamCapture::terminate(Host from, protocol::TerminateCause cause, size_t segment) {
  return send_from(from,
                   protocol::Fpdu{.opcode = protocol::Rdmap::terminate,
                                  .msn = 1,
                                  .cause = cause,
                                  .quotes = protocol::Fpdu::quotes_ddp_header,
                                  .payload = ConstBytes(segments.at(segment).bytes).first(20)});
}

void StreamCapture::recut(std::mt19937& random, size_t longest) {
  std::vector<Segment> runs;
  for (const Segment& segment : segments) {
    if (runs.empty() || runs.back().from != segment.from || runs.back().flags + segment.flags > 0) {
      runs.push_back(segment);
    } else {
      runs.back().bytes.insert(runs.back().bytes.end(), segment.bytes.begin(), segment.bytes.end());
    }
  }
  segments.clear();
  for (const Segment& run : runs) {
    if (run.flags != 0) segments.push_back(run);
    for (size_t at = 0; at < run.bytes.size(); at += segments.back().bytes.size()) {
      const ConstBytes piece = ConstBytes(run.bytes).subspan(
          at, std::min(1 + random() % longest, run.bytes.size() - at));
      segments.push_back(
          {run.from, run.sequence + static_cast<uint32_t>(at), 0, {piece.begin(), piece.end()}});
    }
  }
}

view::Recording StreamCapture::recording() const {
  std::string bytes = Capture().bytes();
  uint32_t microseconds = 0;
  for (const Segment& segment : segments) {
    ByteVector frame(ip_and_tcp_bytes);
    frame.insert(frame.end(), segment.bytes.begin(), segment.bytes.end());
    store_big<4>(frame.data(), 0x45000000 | frame.size());
    frame[9] = std::byte{IPPROTO_TCP};
    store_big<4>(&frame[12 + 4 * segment.from], 0x0a000001);
    store_big<4>(&frame[16 - 4 * segment.from], 0x0a000002);
    store_big<2>(&frame[20 + 2 * segment.from], segment.active_port);
    store_big<2>(&frame[22 - 2 * segment.from], 7471);
    store_big<4>(&frame[24], segment.sequence);
    store_big<2>(&frame[32], 0x5000 | segment.flags);
    const auto captured = static_cast<uint32_t>(std::min(frame.size(), snap_length));
    append(bytes,
           bytes_of(std::array{1U, ++microseconds, captured, static_cast<uint32_t>(frame.size())}));
    append(bytes, ConstBytes(frame).first(captured));
  }
  const ScratchFile file;
  file.write(bytes);
  return load_recording(file);
}

}  // namespace urnic::test
