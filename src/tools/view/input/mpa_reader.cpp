#include "tools/view/input/mpa_reader.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using protocol::MpaFrame;
using protocol::MpaParse;

constexpr size_t control_end = protocol::fpdu_length_bytes + 2;

// DDP's and RDMAP's versions are 1, and their reserved bits are clear.
bool has_valid_control(const std::byte* start) {
  return (raw(start[2]) & 0x3fU) == 1 && (raw(start[3]) & 0xf0U) == 0x40;
}

bool has_valid_headers(ConstBytes front) {
  return front.size() >= control_end && has_valid_control(front.data()) && parse_front(front);
}

bool has_no_crc(ConstBytes fpdu) {
  return load_big<protocol::fpdu_crc_bytes>(fpdu.last<protocol::fpdu_crc_bytes>().data()) == 0;
}

MpaParse parse_either(ConstBytes bytes, MpaFrame& frame) {
  const MpaParse request = protocol::parse_mpa(bytes, MpaFrame::Kind::request, frame);
  return request != MpaParse::invalid ? request
                                      : protocol::parse_mpa(bytes, MpaFrame::Kind::reply, frame);
}

}  // namespace

void MpaReader::take(ConstBytes front, size_t size, Timestamp time) {
  assert(front.size() <= size);
  if (!is_synchronized_ && starts_with_fpdu(front, size)) {
    drain_buffer(false);
    count_unread(buffer_.size());
    offset_ += std::exchange(buffer_, {}).size();
    is_synchronized_ = true;
  }
  time_ = std::max(time_, time);
  const size_t uncaptured = size - front.size();
  const size_t skipped = std::min(bytes_to_skip_, front.size());
  bytes_to_skip_ -= skipped;
  front = front.subspan(skipped);
  if (buffer_.empty()) {
    front = front.subspan(drain(front, true));
    buffer_.assign(front.begin(), front.end());
  } else {
    buffer_.insert(buffer_.end(), front.begin(), front.end());
    drain_buffer(true);
  }
  if (uncaptured != 0) skip_unknown(uncaptured);
}

void MpaReader::miss(size_t size) {
  counts_.missed_bytes += size;
  skip_unknown(size);
}

void MpaReader::finish() {
  drain_buffer(false);
  count_unread(std::exchange(buffer_, {}).size());
}

void MpaReader::add_close(trace::StreamStep how, Timestamp time) {
  steps_.push_back({.time = std::max(time_, time), .kind = Step::Kind::stream, .code = raw(how)});
}

size_t MpaReader::drain(ConstBytes bytes, bool may_wait) {
  size_t done = 0;
  while (done < bytes.size()) {
    const bool was_synchronized = is_synchronized_;
    const ConstBytes rest = bytes.subspan(done);
    const size_t more = is_synchronized_ ? read_fpdu(rest) : resynchronize(rest, may_wait);
    if (more == 0 && was_synchronized == is_synchronized_) break;
    done += more;
    offset_ += more;
  }
  return done;
}

void MpaReader::drain_buffer(bool may_wait) {
  const auto done = static_cast<ptrdiff_t>(drain(buffer_, may_wait));
  buffer_.erase(buffer_.begin(), buffer_.begin() + done);
  if (buffer_.empty()) buffer_.shrink_to_fit();
}

size_t MpaReader::read_fpdu(ConstBytes bytes) {
  if (bytes.size() < control_end) return 0;
  const size_t size = protocol::fpdu_bytes_at(bytes.data());
  if (bytes.size() < size && has_valid_control(bytes.data())) return 0;
  Step* step = bytes.size() < size ? nullptr : add_fpdu(bytes.first(size));
  if (step == nullptr) {
    ++counts_.malformed;
    is_synchronized_ = false;
    count_unread(1);
    return 1;
  }
  if (protocol::has_good_crc(bytes.first(size))) {
    ++counts_.good_crcs;
  } else {
    step->discard = trace::Discard::bad_icrc;
  }
  return size;
}

size_t MpaReader::read_frame(ConstBytes bytes, const MpaFrame& frame) {
  using trace::StreamStep;
  const StreamStep answer = frame.rejects ? StreamStep::rejection : StreamStep::reply;
  Step& step = steps_.emplace_back(
      Step{.time = time_,
           .value = recording_.store_text(mpa_parameters(frame)),
           .bytes = static_cast<uint32_t>(frame.private_data.size()),
           .flags = frame.peer_to_peer ? Step::peer_to_peer : 0,
           .kind = Step::Kind::stream,
           .code = raw(frame.kind == MpaFrame::Kind::request ? StreamStep::request : answer)});
  recording_.store_headers(step, bytes.first(frame.size() - frame.private_data.size()));
  frame_ = frame;
  frame_->private_data = {};
  // Earlier bytes belong to another protocol, such as iSER's login.
  counts_ = {};
  unread_ = 0;
  is_synchronized_ = true;
  return frame.size();
}

size_t MpaReader::resynchronize(ConstBytes bytes, bool may_wait) {
  size_t at = 0;
  for (; at < bytes.size(); ++at) {
    const ConstBytes rest = bytes.subspan(at);
    if (steps_.empty() && rest[0] == std::byte{'M'}) {
      MpaFrame frame;
      const MpaParse parsed = parse_either(rest, frame);
      if (parsed == MpaParse::whole) return at + read_frame(rest, frame);
      // If the snap length truncated the frame, skip_unknown() reads it.
      if (parsed == MpaParse::partial) break;
    }
    if (rest.size() < control_end) break;
    if (!has_valid_control(rest.data())) continue;
    const size_t size = protocol::fpdu_bytes_at(rest.data());
    if (rest.size() < size) {
      if (may_wait) break;
    } else if (is_confirmed_fpdu(rest.first(size))) {
      is_synchronized_ = true;
      break;
    }
  }
  count_unread(at);
  return at;
}

// Payload can look like headers, so the CRC decides. The bytes checked are capped, so that a stream
// full of false headers takes linear time.
bool MpaReader::is_confirmed_fpdu(ConstBytes fpdu) {
  if (!has_valid_headers(fpdu)) return false;
  if (has_no_crc(fpdu)) return has_found_iwarp() && counts_.good_crcs == 0;
  if (crc_bytes_checked_ > 16 * (offset_ + protocol::max_fpdu_bytes)) return false;
  crc_bytes_checked_ += fpdu.size();
  return protocol::has_good_crc(fpdu);
}

// Senders try to start each segment with an FPDU, which identifies FPDUs in streams without CRCs.
bool MpaReader::starts_with_fpdu(ConstBytes front, size_t size) const {
  if (!has_valid_headers(front)) return false;
  if (front.size() < size)
    return has_found_iwarp() || protocol::fpdu_bytes_at(front.data()) == size;
  while (has_valid_headers(front)) {
    const size_t bytes = protocol::fpdu_bytes_at(front.data());
    if (bytes > front.size() || !has_no_crc(front.first(bytes))) return false;
    front = front.subspan(bytes);
  }
  return front.empty();
}

// Skips `size` unknown bytes after the buffer. An FPDU's length field can still locate the next
// one.
void MpaReader::skip_unknown(size_t size) {
  drain_buffer(false);
  std::vector<std::byte> front = std::exchange(buffer_, {});
  size_t whole = 0;
  if (is_synchronized_ && front.size() >= protocol::fpdu_length_bytes) {
    whole = protocol::fpdu_bytes_at(front.data());
    if (add_fpdu(front) != nullptr) {
      ++counts_.unchecked;
    } else {
      count_unread(whole);
    }
  } else if (steps_.empty() && front.size() >= protocol::mpa_header_bytes + 4) {
    std::vector<std::byte> padded = front;
    padded.resize(protocol::mpa_header_bytes + protocol::max_mpa_private_bytes);
    MpaFrame frame;
    if (parse_either(padded, frame) == MpaParse::whole) whole = read_frame(padded, frame);
  }
  if (whole != 0) bytes_to_skip_ = whole - front.size();
  offset_ += whole;
  const size_t beyond = (whole == 0 ? front.size() : 0) + size - std::min(size, bytes_to_skip_);
  bytes_to_skip_ -= std::min(size, bytes_to_skip_);
  if (beyond == 0) return;
  is_synchronized_ = false;
  offset_ += beyond;
  count_unread(beyond);
}

Step* MpaReader::add_fpdu(ConstBytes front) {
  std::optional<Step> step = decode_fpdu(recording_, front);
  if (!step) return nullptr;
  step->time = time_;
  step->psn = offset_;
  if (unread_ != 0 || steps_.empty()) step->flags |= Step::after_gap;
  step->value = steps_.empty() ? 0 : static_cast<int64_t>(unread_);
  unread_ = 0;
  return &steps_.emplace_back(*step);
}

void MpaReader::count_unread(size_t size) {
  unread_ += size;
  counts_.unread_bytes += size;
}

}  // namespace urnic::view
