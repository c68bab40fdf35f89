#include "tools/view/input/mpa_reader.hpp"

#include <algorithm>
#include <utility>

#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using protocol::MpaFrame;
using protocol::MpaParse;

constexpr size_t control_end = protocol::fpdu_length_bytes + 2;

// DDP's and RDMAP's versions are 1, and their reserved bits are clear.
bool has_sound_control(const std::byte* start) {
  return (raw(start[2]) & 0x3fU) == 1 && (raw(start[3]) & 0xf0U) == 0x40;
}

bool has_sound_headers(ConstBytes front) {
  return front.size() >= control_end && has_sound_control(front.data()) && parse_front(front);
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

void MpaReader::take(ConstBytes front, size_t size, Instant time) {
  if (!is_in_step_ && starts_with_fpdu(front, size)) {
    drain_buffer(false);
    leave_unread(buffer_.size());
    place_ += std::exchange(buffer_, {}).size();
    is_in_step_ = true;
  }
  time_ = std::max(time_, time);
  const size_t hidden = size - front.size();
  const size_t paid = std::min(owed_, front.size());
  owed_ -= paid;
  front = front.subspan(paid);
  if (buffer_.empty()) {
    front = front.subspan(drain(front, true));
    buffer_.assign(front.begin(), front.end());
  } else {
    buffer_.insert(buffer_.end(), front.begin(), front.end());
    drain_buffer(true);
  }
  if (hidden != 0) pass_over(hidden);
}

void MpaReader::miss(size_t size) {
  tally_.missed_bytes += size;
  pass_over(size);
}

void MpaReader::finish() {
  drain_buffer(false);
  leave_unread(std::exchange(buffer_, {}).size());
}

void MpaReader::add_ending(trace::StreamStep ending, Instant time) {
  steps_.push_back(
      {.time = std::max(time_, time), .kind = Step::Kind::stream, .code = raw(ending)});
}

size_t MpaReader::drain(ConstBytes bytes, bool may_wait) {
  size_t done = 0;
  while (done < bytes.size()) {
    const bool was_in_step = is_in_step_;
    const ConstBytes rest = bytes.subspan(done);
    const size_t more = is_in_step_ ? read_fpdu(rest) : hunt(rest, may_wait);
    if (more == 0 && was_in_step == is_in_step_) break;
    done += more;
    place_ += more;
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
  if (bytes.size() < size && has_sound_control(bytes.data())) return 0;
  Step* step = bytes.size() < size ? nullptr : add_fpdu(bytes.first(size));
  if (step == nullptr) {
    ++tally_.malformed;
    is_in_step_ = false;
    leave_unread(1);
    return 1;
  }
  if (protocol::has_good_crc(bytes.first(size))) {
    ++tally_.good_crcs;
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
           .value = story_.keep_text(mpa_terms(frame)),
           .bytes = static_cast<uint32_t>(frame.private_data.size()),
           .flags = frame.peer_to_peer ? Step::peer_to_peer : uint16_t{0},
           .kind = Step::Kind::stream,
           .code = raw(frame.kind == MpaFrame::Kind::request ? StreamStep::request : answer)});
  story_.keep_headers(step, bytes.first(frame.size() - frame.private_data.size()));
  frame_ = frame;
  frame_->private_data = {};
  // What came before it was another protocol's, as iSER's login is.
  tally_ = {};
  unread_ = 0;
  is_in_step_ = true;
  return frame.size();
}

size_t MpaReader::hunt(ConstBytes bytes, bool may_wait) {
  size_t at = 0;
  for (; at < bytes.size(); ++at) {
    const ConstBytes rest = bytes.subspan(at);
    if (steps_.empty() && rest[0] == std::byte{'M'}) {
      MpaFrame frame;
      const MpaParse parsed = parse_either(rest, frame);
      if (parsed == MpaParse::whole) return at + read_frame(rest, frame);
      // Or else the snap length has cut it, and pass_over() sees to it.
      if (parsed == MpaParse::partial) break;
    }
    if (rest.size() < control_end) break;
    if (!has_sound_control(rest.data())) continue;
    const size_t size = protocol::fpdu_bytes_at(rest.data());
    if (rest.size() < size) {
      if (may_wait) break;
    } else if (proves_itself(rest.first(size))) {
      is_in_step_ = true;
      break;
    }
  }
  leave_unread(at);
  return at;
}

// Payload may look like headers, so a CRC decides. Bytes that look so everywhere get no more time.
bool MpaReader::proves_itself(ConstBytes fpdu) {
  if (!has_sound_headers(fpdu)) return false;
  if (has_no_crc(fpdu)) return has_found_iwarp() && tally_.good_crcs == 0;
  if (bytes_tried_ > 16 * (place_ + protocol::max_fpdu_bytes)) return false;
  bytes_tried_ += fpdu.size();
  return protocol::has_good_crc(fpdu);
}

// Senders try to start each segment with an FPDU. Where there is no CRC to decide, that helps.
bool MpaReader::starts_with_fpdu(ConstBytes front, size_t size) const {
  if (!has_sound_headers(front)) return false;
  if (front.size() < size)
    return has_found_iwarp() || protocol::fpdu_bytes_at(front.data()) == size;
  while (has_sound_headers(front)) {
    const size_t bytes = protocol::fpdu_bytes_at(front.data());
    if (bytes > front.size() || !has_no_crc(front.first(bytes))) return false;
    front = front.subspan(bytes);
  }
  return front.empty();
}

// The bytes that follow the buffer are unknown. A length that is known still leads past them.
void MpaReader::pass_over(size_t size) {
  drain_buffer(false);
  std::vector<std::byte> front = std::exchange(buffer_, {});
  size_t whole = 0;
  if (is_in_step_ && front.size() >= protocol::fpdu_length_bytes) {
    whole = protocol::fpdu_bytes_at(front.data());
    if (add_fpdu(front) != nullptr) {
      ++tally_.unchecked;
    } else {
      leave_unread(whole);
    }
  } else if (steps_.empty() && front.size() >= protocol::mpa_header_bytes + 4) {
    std::vector<std::byte> padded = front;
    padded.resize(protocol::mpa_header_bytes + protocol::max_mpa_private_bytes);
    MpaFrame frame;
    if (parse_either(padded, frame) == MpaParse::whole) whole = read_frame(padded, frame);
  }
  if (whole != 0) owed_ = whole - front.size();
  place_ += whole;
  const size_t beyond = (whole == 0 ? front.size() : 0) + size - std::min(size, owed_);
  owed_ -= std::min(size, owed_);
  if (beyond == 0) return;
  is_in_step_ = false;
  place_ += beyond;
  leave_unread(beyond);
}

Step* MpaReader::add_fpdu(ConstBytes front) {
  std::optional<Step> step = decode_fpdu(story_, front);
  if (!step) return nullptr;
  step->time = time_;
  step->psn = place_;
  if (unread_ != 0 || steps_.empty()) step->flags |= Step::after_gap;
  step->value = steps_.empty() ? 0 : static_cast<int64_t>(unread_);
  unread_ = 0;
  return &steps_.emplace_back(*step);
}

void MpaReader::leave_unread(size_t size) {
  unread_ += size;
  tally_.unread_bytes += size;
}

}  // namespace urnic::view
