#include "tools/view/analysis/stream_finder.hpp"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/text.hpp"
#include "tools/view/analysis/iwarp_connection.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// These limits bound the memory. An evicted connection is examined again at its next segment.
constexpr size_t max_candidates = 512;
constexpr size_t max_held_bytes = 64 << 20;

constexpr size_t min_identifying_bytes = protocol::mpa_header_bytes + 4;

// Without both MPA frames, one valid CRC shows that CRCs were negotiated.
bool has_crcs(const MpaReader& one, const MpaReader& other) {
  if (one.frame() && other.frame()) return one.frame()->wants_crcs || other.frame()->wants_crcs;
  const auto shows_crcs = [](const MpaReader& reader) {
    return reader.counts().good_crcs != 0 || (reader.frame() && reader.frame()->wants_crcs);
  };
  return shows_crcs(one) || shows_crcs(other);
}

}  // namespace

StreamFinder::Connections::iterator StreamFinder::connection_for(const Key& key,
                                                                 const TcpSegment& segment,
                                                                 Timestamp time,
                                                                 uint8_t capture_point) {
  if (const auto known = current_.find(key); known != current_.end()) {
    const auto connection = known->second;
    const size_t from = key[0] == Socket{segment.flow.source, segment.flow.source_port} ? 0 : 1;
    if (!segment.has(TcpSegment::syn) ||
        !connection->flows[from].is_replaced_by(segment, time, capture_point)) {
      return connection;
    }
    if (!connection->is_iwarp) retire(connection);
  }
  if (candidates_.size() == max_candidates) retire(candidates_.begin());
  candidates_.push_back({key, {TcpFlow(recording_), TcpFlow(recording_)}});
  return current_[key] = std::prev(candidates_.end());
}

void StreamFinder::take(const TcpSegment& segment, Timestamp time, uint8_t capture_point) {
  const Socket source{segment.flow.source, segment.flow.source_port};
  const Socket destination{segment.flow.destination, segment.flow.destination_port};
  const size_t from = source < destination ? 0 : 1;
  const auto connection =
      connection_for(from == 0 ? Key{source, destination} : Key{destination, source}, segment, time,
                     capture_point);

  held_bytes_ -= connection->held_bytes();
  connection->flows[from].take(segment, time, capture_point);
  held_bytes_ += connection->held_bytes();
  if (connection->is_iwarp) {
    ++counts_.iwarp;
  } else {
    const bool is_too_short = segment.front.size() < std::min(segment.size, min_identifying_bytes);
    ++(is_too_short ? connection->unclassified.too_short : connection->unclassified.other);
    candidates_.splice(candidates_.end(), candidates_, connection);
    promote_if_iwarp(connection);
  }
  if (held_bytes_ > max_held_bytes) shrink_buffers();
}

void StreamFinder::promote_if_iwarp(Connections::iterator connection) {
  connection->is_iwarp = std::ranges::any_of(
      connection->flows, [](TcpFlow& flow) { return flow.reader().has_found_iwarp(); });
  if (!connection->is_iwarp) return;
  counts_.iwarp += connection->unclassified.other + connection->unclassified.too_short;
  found_.splice(found_.end(), candidates_, connection);
}

// Its out-of-order segments may still identify the candidate as iWARP.
void StreamFinder::retire(Connections::iterator candidate) {
  assert(!candidate->is_iwarp && held_bytes_ >= candidate->held_bytes());
  held_bytes_ -= candidate->held_bytes();
  for (TcpFlow& flow : candidate->flows) flow.skip_gaps(0);
  promote_if_iwarp(candidate);
  if (candidate->is_iwarp) return;
  counts_.other += candidate->unclassified.other;
  counts_.too_short += candidate->unclassified.too_short;
  current_.erase(candidate->key);
  candidates_.erase(candidate);
}

// Halves each flow's buffer, except small ones, whose gaps are likely to be filled.
void StreamFinder::shrink_buffers() {
  const size_t small_bytes = max_held_bytes / 8 / (found_.size() + candidates_.size());
  held_bytes_ = 0;
  for (Connections* connections : {&found_, &candidates_}) {
    for (TcpConnection& connection : *connections) {
      for (TcpFlow& flow : connection.flows)
        flow.skip_gaps(std::max(small_bytes, flow.held_bytes() / 2));
      held_bytes_ += connection.held_bytes();
    }
  }
}

StreamFinder::Counts StreamFinder::end_file() {
  while (!candidates_.empty()) retire(candidates_.begin());
  return std::exchange(counts_, {});
}

void StreamFinder::rebuild(TcpConnection& connection, Omissions& omissions) {
  for (TcpFlow& flow : connection.flows) flow.finish();
  const bool checks_crcs = has_crcs(connection.flows[0].reader(), connection.flows[1].reader());
  bool has_markers = false;
  bool has_handshake = true;
  std::array<IwarpEnd, 2> ends;
  for (const size_t from : {0, 1}) {
    MpaReader& reader = connection.flows[from].reader();
    const std::optional<protocol::MpaFrame>& theirs = connection.flows[1 - from].reader().frame();
    const auto& [address, port] = connection.key[from];
    std::deque<Step>& steps = reader.steps();
    const auto is_fpdu = [](const Step& step) { return step.kind == Step::Kind::fpdu; };
    if (theirs && theirs->wants_markers) {
      has_markers = true;
      std::erase_if(steps, is_fpdu);
    } else {
      omissions.sum.missed_bytes += reader.counts().missed_bytes;
      omissions.sum.unread_bytes += reader.counts().unread_bytes;
      omissions.sum.malformed += reader.counts().malformed;
      if (checks_crcs) omissions.sum.unchecked += reader.counts().unchecked;
    }
    if (!reader.frame() && std::ranges::any_of(steps, is_fpdu)) has_handshake = false;
    if (!checks_crcs)
      for (Step& step : steps) step.discard = trace::Discard::none;
    ends[from] = {{.party = recording_.untraced_party(address), .port = port}, std::move(steps)};
  }
  if (has_markers) ++omissions.with_markers;
  if (!has_handshake) ++omissions.without_handshake;
  rebuild_iwarp_connection(recording_, ends);
}

void StreamFinder::add_notes(const Omissions& omissions) {
  const auto note = [&](uint64_t count, std::string_view noun, std::string_view words) {
    if (count != 0) recording_.notes.push_back(base::format("{} {}", counted(count, noun), words));
  };
  note(omissions.with_markers, "iWARP connection",
       "with MPA markers, which urnic cannot read: the FPDUs that have them are left out");
  note(omissions.without_handshake, "iWARP connection",
       "without a captured MPA handshake: shown from the first FPDU that could be recognised");
  note(omissions.sum.missed_bytes, "byte", "of iWARP streams in segments that were not captured");
  note(omissions.sum.malformed, "FPDU", "with headers that make no sense");
  note(omissions.sum.unread_bytes, "byte",
       "of iWARP streams left out, since no FPDU's headers could be read there: operations may be "
       "missing");
  note(omissions.sum.unchecked, "FPDU", "not captured whole, whose CRCs cannot be checked");
}

void StreamFinder::finish() {
  Omissions omissions;
  current_.clear();
  for (; !found_.empty(); found_.pop_front()) rebuild(found_.front(), omissions);
  add_notes(omissions);
}

}  // namespace urnic::view
