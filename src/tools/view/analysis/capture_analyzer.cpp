#include "tools/view/analysis/capture_analyzer.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "tools/view/analysis/request_flow.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// No window is this wide, so a PSN that jumps further is of the QP's next connection.
constexpr uint64_t widest_window = 1 << 20;

constexpr std::array<std::string_view, skipped_kinds> skipped_names{
    "of other traffic",
    "of a link type that urnic cannot read",
    "of native InfiniBand or ERF, which urnic cannot read",
    "of RoCEv1, which urnic cannot read",
    "in a tunnel (GRE, ERSPAN, VXLAN or Geneve), which urnic does not open",
    "of fragmented UDP, which RoCE never is",
    "cut off before the end of the BTH; capture with a snap length of 128 or more",
    "of TCP, cut too short to tell whether it is iWARP; capture with a snap length of 160 or more",
    "to RoCE's port that are no valid RC, UC, UD, XRC or congestion packets"};

bool starts_anew(const Stream& stream, const Step& packet) {
  const Step& previous = stream.packets.back();
  if (packet.is_cnp() || previous.is_cnp() || stream.service == Service::ud) return false;
  const uint64_t before = protocol::Psn(previous.psn).widened();
  const uint64_t psn = protocol::Psn(packet.psn).near(before);
  const bool follows_read = previous.is_request() && previous.opcode().operation == Operation::read;
  return psn + widest_window < before || (psn > before + widest_window && !follows_read);
}

// A packet that passes several interfaces, or is in several files, happened as often as it was
// seen at any one of them. Returns how many sightings that makes spare.
size_t drop_repeated_sightings(std::deque<Step>& packets) {
  const uint8_t first = packets.front().vantage;
  if (std::ranges::all_of(packets, [&](const Step& step) { return step.vantage == first; }))
    return 0;
  std::ranges::stable_sort(packets, {}, &Step::time);
  std::unordered_map<uint64_t, uint32_t> sightings;
  std::unordered_map<uint64_t, uint32_t> kept;
  return std::erase_if(packets, [&](const Step& step) {
    const uint64_t packet = step.psn << 16 | uint64_t{step.code} << 8 | step.syndrome.byte();
    const uint32_t seen_here = ++sightings[packet << 8 | step.vantage];
    return std::exchange(kept[packet], std::max(kept[packet], seen_here)) >= seen_here;
  });
}

// What follows a FIRST or a MIDDLE in a batch whose other headers the snap length has cut away.
Step hidden_successor(const Step& before, size_t size) {
  const protocol::Opcode& opcode = before.opcode();
  const protocol::Opcode& middle =
      before.is_request()
          ? protocol::request_opcode(opcode.service, {opcode.operation}, Position::middle)
          : protocol::response_opcode(opcode.service, opcode.role, Position::middle);
  return {.time = before.time,
          .psn = protocol::Psn(before.psn + 1).value(),
          .bytes = static_cast<uint32_t>(
              std::min<size_t>(before.bytes, size - protocol::packet_bytes(middle, 0))),
          .flags = Step::inferred,
          .side = before.side,
          .code = middle.code,
          .vantage = before.vantage};
}

}  // namespace

CaptureReader::CaptureReader(Story& story, Progress& progress)
    : story_(story), progress_(progress), handshakes_(story), tcp_(story) {
  story.from_captures = true;
}

void CaptureReader::read(Input& input) {
  const uint32_t packets_before = packets_;
  tally_ = {};
  ++files_;
  const std::optional<std::string> problem = read_frames(input, [&](const Frame& frame) {
    take(frame);
    if (progress_.count())
      progress_.show("reading " + input.path(), input.file_bytes_read(), input.file_bytes());
  });

  const StreamFinder::Tally tcp = tcp_.end_file();
  tally_.skipped[raw(Skipped::other_traffic)] += tcp.other;
  tally_.skipped[raw(Skipped::snapped_tcp)] += tcp.too_short;

  std::vector<std::string> remarks = what_was_skipped();
  if (problem) remarks.push_back(*problem);
  if (packets_ == packets_before && tcp.iwarp == 0) {
    std::string message = input.path() + (tally_.frames == 0 ? " holds no packets"
                                                             : " holds no RoCEv2 or iWARP packets");
    for (const std::string& remark : remarks) message += "\n  it " + remark;
    throw base::Error(ENODATA, message);
  }
  if (tally_.unchecked != 0) {
    remarks.push_back(
        base::format("has {} cut short by the snap length, whose ICRCs cannot be checked",
                     counted(tally_.unchecked, "packet")));
  }
  if (tally_.hidden != 0) {
    remarks.push_back(
        base::format("has {} in batches beyond the snap length, whose headers were not captured",
                     counted(tally_.hidden, "packet")));
  }
  for (const std::string& remark : remarks) story_.notes.push_back(input.path() + " " + remark);
}

std::vector<std::string> CaptureReader::what_was_skipped() const {
  std::vector<std::string> remarks;
  for (size_t kind = 0; kind < skipped_kinds; ++kind) {
    if (tally_.skipped[kind] == 0) continue;
    remarks.push_back(
        base::format("has {} {}", counted(tally_.skipped[kind], "frame"), skipped_names[kind]));
    if (kind == raw(Skipped::link_type))
      remarks.back() += base::format(" (number {})", tally_.unknown_link_type);
  }
  return remarks;
}

void CaptureReader::take(const Frame& frame) {
  ++tally_.frames;
  Opened opened = open_frame(frame);
  if (const auto* why = std::get_if<Skipped>(&opened)) {
    ++tally_.skipped[raw(*why)];
    if (*why == Skipped::link_type) tally_.unknown_link_type = frame.link_type;
  } else if (const auto* segment = std::get_if<TcpSegment>(&opened)) {
    tcp_.take(*segment, plausible_time(frame.time), vantage_of(segment->interface));
  } else if (auto& datagram = std::get<Datagram>(opened); is_roce(datagram)) {
    take_packets(datagram, plausible_time(frame.time));
  } else {
    ++tally_.skipped[raw(Skipped::other_traffic)];
  }
}

// Leaves in the datagram the port that its ICRCs cover.
bool CaptureReader::is_roce(Datagram& datagram) {
  const uint16_t port = datagram.flow.destination_port;
  if (port == base::roce_udp_port) return true;
  if (!other_ports_.contains(port)) {
    const std::optional<uint16_t> covered = port_in_icrc(datagram);
    if (!covered) return false;
    other_ports_[port] = *covered;
  }
  assume_port(datagram, other_ports_[port]);
  return true;
}

uint8_t CaptureReader::vantage_of(uint32_t interface) {
  return vantages_.try_emplace({files_, interface}, static_cast<uint8_t>(vantages_.size()))
      .first->second;
}

void CaptureReader::take_packets(const Datagram& datagram, Instant time) {
  split_batch(datagram, segments_);
  const uint32_t source = story_.untraced_party(datagram.flow.source);
  const uint32_t destination = story_.untraced_party(datagram.flow.destination);
  Stream* stream = nullptr;
  for (const Segment& segment : segments_) {
    std::optional<Decoded> decoded = decode(segment.front, segment.size);
    if (decoded) {
      Step& step = decoded->step;
      step.time = time;
      step.order = ++packets_;
      step.vantage = vantage_of(datagram.interface);
      if (segment.has_bad_icrc) step.discard = trace::Discard::bad_icrc;
      if (datagram.met_congestion()) step.flags |= Step::congested;
      if (segment.front.size() < segment.size) ++tally_.unchecked;
      story_.keep_headers(step, decoded->headers);
      if (decoded->packet.destination == management_qpn) {
        take_management(segment, step, source, destination);
      } else {
        stream = &stream_for(*decoded, source, destination);
        stream->source_port = datagram.flow.source_port;
        stream->packets.push_back(step);
      }
    } else if (segment.front.size() >= std::min(segment.size, protocol::bth_bytes)) {
      ++tally_.skipped[raw(Skipped::malformed)];
    } else if (stream == nullptr) {
      ++tally_.skipped[raw(Skipped::snapped)];
    } else {
      ++tally_.hidden;
      const Step& before = stream->packets.back();
      if (closes_message(before.opcode().position)) continue;
      stream->packets.emplace_back(hidden_successor(before, segment.size)).order = ++packets_;
    }
  }
}

void CaptureReader::take_management(const Segment& segment, const Step& step, uint32_t source,
                                    uint32_t destination) {
  // Up to the communication ids, without which a message belongs nowhere.
  constexpr size_t least_bytes =
      protocol::cm_packet_bytes - protocol::icrc_bytes - protocol::mad_bytes + 32;
  std::array<std::byte, protocol::cm_packet_bytes> whole{};
  protocol::Packet packet;
  std::optional<protocol::CmMessage> message;
  if (segment.size == whole.size() && segment.front.size() >= least_bytes) {
    copy_bytes(whole.data(), segment.front);
    store_big<2>(&whole[2], 0xffff);
    if (protocol::parse(whole, packet) == protocol::ParseError::none)
      message = protocol::parse_cm(packet);
  }
  if (!message) {
    story_.events.push_back(
        {step.time,
         Event::Kind::packet,
         {destination, management_qpn},
         "a management datagram that is cut short, or not the connection manager's"});
    return;
  }
  const Op& op = handshakes_.add(*message, step, source, destination);
  const Connection& connection = story_.connections[op.connection];
  const bool names_both = connection.requester.qp && connection.responder.qp;
  if (message->kind != protocol::CmMessage::Kind::rep || !names_both) return;

  const QpAt active{connection.requester.party, *connection.requester.qp};
  const QpAt passive{connection.responder.party, *connection.responder.qp};
  const auto first_reply = std::ranges::find(op.steps, raw(message->kind), &Step::value);
  if (first_reply->order != step.order) return;
  for (const auto& [from, to] : {std::pair(active, passive), std::pair(passive, active)}) {
    introduced_[to] = from;
    for (const bool requests : {false, true})
      current_streams_.erase({from.party, to, requests, Qpn{}});
  }
}

Stream& CaptureReader::stream_for(const Decoded& decoded, uint32_t source, uint32_t destination) {
  const Step& step = decoded.step;
  const QpAt to{destination, decoded.packet.destination};
  const bool is_datagram = step.is_request() && step.opcode().service == Service::ud;
  Stream*& stream = current_streams_[{source, to, step.is_request(),
                                      is_datagram ? decoded.packet.source : Qpn{}}];
  if (stream != nullptr && !starts_anew(*stream, step)) return *stream;

  const bool is_first = stream == nullptr;
  stream = &streams_.emplace_back(Stream{source, to, step.is_request(), step.opcode().service});
  const auto introduced = introduced_.find(to);
  if (is_datagram) {
    if (!step.has(Step::cut)) stream->source_qp = decoded.packet.source;
  } else if (is_first && introduced != introduced_.end() && introduced->second.party == source) {
    stream->source_qp = introduced->second.qp;
  }
  return *stream;
}

void CaptureReader::rebuild(Stream& stream) {
  const End sender{stream.source, stream.source_qp};
  const End receiver{stream.destination.party, stream.destination.qp};
  Lane lane{story_.add(stream.carries_requests ? Connection{sender, receiver, stream.service}
                                               : Connection{receiver, sender, stream.service})};
  std::deque<Step> none;
  std::deque<Step>& ours = stream.packets;
  std::deque<Step>& theirs = stream.opposite != nullptr ? stream.opposite->packets : none;
  // Within one file the order is surer than the times.
  const auto is_earlier = [&](const Step& left, const Step& right) {
    return files_ == 1 ? left.order < right.order : left.time <= right.time;
  };
  while (!ours.empty() || !theirs.empty()) {
    const bool is_our_turn =
        theirs.empty() || (!ours.empty() && is_earlier(ours.front(), theirs.front()));
    std::deque<Step>& next = is_our_turn ? ours : theirs;
    lane.add_packet(next.front());
    next.pop_front();
  }
  sort_into_operations(story_, lane);
}

void CaptureReader::finish() {
  progress_.show("rebuilding operations");
  tcp_.finish();
  for (Stream& stream : streams_) repeats_ += drop_repeated_sightings(stream.packets);
  if (repeats_ != 0) {
    story_.notes.push_back(
        base::format("{} seen again on another interface or in another file; each counts once",
                     counted(repeats_, "packet")));
  }
  if (const size_t guesses = pair_streams(streams_); guesses != 0) {
    story_.notes.push_back(base::format(
        "{} use the same PSNs as others, so their directions were paired by timing (inferred)",
        counted(guesses, "connection")));
  }
  for (Stream& stream : streams_) {
    if (stream.carries_requests || stream.opposite == nullptr) rebuild(stream);
  }
}

}  // namespace urnic::view
