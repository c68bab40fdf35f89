#include "tools/view/analysis/stream_finder.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "tools/view/analysis/iwarp_connection.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// These bound the memory. A connection that was forgotten is examined anew at its next segment.
constexpr size_t most_candidates = 512;
constexpr size_t most_held_bytes = 64 << 20;

constexpr size_t bytes_that_tell = protocol::mpa_header_bytes + 4;

// Without both frames, one good CRC shows that they were agreed on.
bool has_crcs(const MpaReader& one, const MpaReader& other) {
  if (one.frame() && other.frame()) return one.frame()->wants_crcs || other.frame()->wants_crcs;
  const auto shows_crcs = [](const MpaReader& reader) {
    return reader.tally().good_crcs != 0 || (reader.frame() && reader.frame()->wants_crcs);
  };
  return shows_crcs(one) || shows_crcs(other);
}

}  // namespace

StreamFinder::Connections::iterator StreamFinder::connection_for(const Key& key,
                                                                 const TcpSegment& segment,
                                                                 Instant time, uint8_t vantage) {
  if (const auto known = current_.find(key); known != current_.end()) {
    const auto connection = known->second;
    const size_t from = key[0] == Socket{segment.source, segment.source_port} ? 0 : 1;
    if (!segment.has(TcpSegment::syn) ||
        !connection->flows[from].is_replaced_by(segment, time, vantage)) {
      return connection;
    }
    if (!connection->is_iwarp) retire(connection);
  }
  if (candidates_.size() == most_candidates) retire(candidates_.begin());
  candidates_.push_back({key, {TcpFlow(story_), TcpFlow(story_)}});
  return current_[key] = std::prev(candidates_.end());
}

void StreamFinder::take(const TcpSegment& segment, Instant time, uint8_t vantage) {
  const Socket source{segment.source, segment.source_port};
  const Socket destination{segment.destination, segment.destination_port};
  const size_t from = source < destination ? 0 : 1;
  const auto connection = connection_for(
      from == 0 ? Key{source, destination} : Key{destination, source}, segment, time, vantage);

  held_bytes_ -= connection->held_bytes();
  connection->flows[from].take(segment, time, vantage);
  held_bytes_ += connection->held_bytes();
  if (connection->is_iwarp) {
    ++tally_.iwarp;
  } else {
    const bool is_too_short = segment.front.size() < std::min(segment.size, bytes_that_tell);
    ++(is_too_short ? connection->so_far.too_short : connection->so_far.other);
    candidates_.splice(candidates_.end(), candidates_, connection);
    promote_if_iwarp(connection);
  }
  if (held_bytes_ > most_held_bytes) make_room();
}

void StreamFinder::promote_if_iwarp(Connections::iterator connection) {
  connection->is_iwarp = std::ranges::any_of(
      connection->flows, [](TcpFlow& flow) { return flow.reader().has_found_iwarp(); });
  if (!connection->is_iwarp) return;
  tally_.iwarp += connection->so_far.other + connection->so_far.too_short;
  found_.splice(found_.end(), candidates_, connection);
}

// What it holds behind gaps may yet show it to be iWARP.
void StreamFinder::retire(Connections::iterator candidate) {
  held_bytes_ -= candidate->held_bytes();
  for (TcpFlow& flow : candidate->flows) flow.give_up_gaps(0);
  promote_if_iwarp(candidate);
  if (candidate->is_iwarp) return;
  tally_.other += candidate->so_far.other;
  tally_.too_short += candidate->so_far.too_short;
  current_.erase(candidate->key);
  candidates_.erase(candidate);
}

// Halves what the flows hold, but spares those that hold little, whose gaps are likely to close.
void StreamFinder::make_room() {
  const size_t little = most_held_bytes / 8 / (found_.size() + candidates_.size());
  held_bytes_ = 0;
  for (Connections* connections : {&found_, &candidates_}) {
    for (TcpConnection& connection : *connections) {
      for (TcpFlow& flow : connection.flows)
        flow.give_up_gaps(std::max(little, flow.held_bytes() / 2));
      held_bytes_ += connection.held_bytes();
    }
  }
}

StreamFinder::Tally StreamFinder::end_file() {
  while (!candidates_.empty()) retire(candidates_.begin());
  return std::exchange(tally_, {});
}

void StreamFinder::rebuild(TcpConnection& connection, Shortfalls& shortfalls) {
  for (TcpFlow& flow : connection.flows) flow.finish();
  const bool checks_crcs = has_crcs(connection.flows[0].reader(), connection.flows[1].reader());
  bool has_markers = false;
  bool has_handshake = true;
  std::array<Speaker, 2> speakers;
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
      shortfalls.sum.missed_bytes += reader.tally().missed_bytes;
      shortfalls.sum.unread_bytes += reader.tally().unread_bytes;
      shortfalls.sum.malformed += reader.tally().malformed;
      if (checks_crcs) shortfalls.sum.unchecked += reader.tally().unchecked;
    }
    if (!reader.frame() && std::ranges::any_of(steps, is_fpdu)) has_handshake = false;
    if (!checks_crcs) {
      for (Step& step : steps) step.discard = trace::Discard::none;
    }
    speakers[from] = {{.party = story_.untraced_party(address), .port = port}, std::move(steps)};
  }
  if (has_markers) ++shortfalls.with_markers;
  if (!has_handshake) ++shortfalls.without_handshake;
  rebuild_conversation(story_, speakers);
}

void StreamFinder::tell(const Shortfalls& shortfalls) {
  const auto note = [&](uint64_t count, std::string_view noun, std::string_view words) {
    if (count != 0) story_.notes.push_back(base::format("{} {}", counted(count, noun), words));
  };
  note(shortfalls.with_markers, "iWARP connection",
       "with MPA markers, which urnic cannot read: the FPDUs that have them are left out");
  note(shortfalls.without_handshake, "iWARP connection",
       "without a captured MPA handshake: shown from the first FPDU that could be recognised");
  note(shortfalls.sum.missed_bytes, "byte", "of iWARP streams in segments that were not captured");
  note(shortfalls.sum.malformed, "FPDU", "with headers that make no sense");
  note(shortfalls.sum.unread_bytes, "byte",
       "of iWARP streams left out, since no FPDU's headers could be read there: operations may be "
       "missing");
  note(shortfalls.sum.unchecked, "FPDU", "not captured whole, whose CRCs cannot be checked");
}

void StreamFinder::finish() {
  Shortfalls shortfalls;
  current_.clear();
  for (; !found_.empty(); found_.pop_front()) rebuild(found_.front(), shortfalls);
  tell(shortfalls);
}

}  // namespace urnic::view
