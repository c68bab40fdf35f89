#include "tools/view/analysis/capture_analyzer.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "tools/view/analysis/request_flow.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// No window is this wide, so a larger jump in PSNs starts the QP's next connection.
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

void add_remark(std::vector<std::string>& remarks, uint64_t count, std::string_view noun,
                std::string_view words) {
  if (count != 0) remarks.push_back(base::format("has {} {}", counted(count, noun), words));
}

bool starts_new_connection(const PacketStream& stream, const Step& packet) {
  const Step& previous = stream.packets.back();
  if (packet.is_cnp() || previous.is_cnp() || stream.service == Service::ud) return false;
  const uint64_t before = protocol::Psn(previous.psn).widened();
  const uint64_t psn = protocol::Psn(packet.psn).near(before);
  const bool follows_read = previous.is_request() && previous.opcode().operation == Operation::read;
  return psn + widest_window < before || (psn > before + widest_window && !follows_read);
}

// A packet captured at several interfaces or in several files was sent as often as any one of them
// saw it. Removes the other copies, and returns their number.
size_t drop_duplicate_captures(std::deque<Step>& packets) {
  const uint8_t first = packets.front().capture_point;
  if (std::ranges::all_of(packets, [&](const Step& step) { return step.capture_point == first; }))
    return 0;
  std::ranges::stable_sort(packets, {}, &Step::time);
  std::unordered_map<uint64_t, uint32_t> times_seen;
  std::unordered_map<uint64_t, uint32_t> kept;
  return std::erase_if(packets, [&](const Step& step) {
    const uint64_t packet = step.psn << 16 | uint64_t{step.code} << 8 | step.syndrome.byte();
    const uint32_t seen_here = ++times_seen[packet << 8 | step.capture_point];
    return std::exchange(kept[packet], std::max(kept[packet], seen_here)) >= seen_here;
  });
}

// Infers the packet after a FIRST or a MIDDLE, in a batch that the snap length has truncated.
Step uncaptured_successor(const Step& before, size_t size) {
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
          .capture_point = before.capture_point};
}

}  // namespace

CaptureAnalyzer::CaptureAnalyzer(Recording& recording, Progress& progress)
    : recording_(recording), progress_(progress), handshakes_(recording), tcp_(recording) {
  recording.from_captures = true;
}

void CaptureAnalyzer::read(InputFile& input) {
  const uint32_t packets_before = packets_;
  counts_ = {};
  ++files_;
  const std::optional<std::string> problem = read_frames(input, [&](const Frame& frame) {
    take(frame);
    if (progress_.count())
      progress_.show("reading " + input.path(), input.file_bytes_read(), input.file_bytes());
  });

  const StreamFinder::Counts tcp = tcp_.end_file();
  counts_.skipped[raw(Skipped::other_traffic)] += tcp.other;
  counts_.skipped[raw(Skipped::truncated_tcp)] += tcp.too_short;

  std::vector<std::string> remarks = describe_skipped();
  if (problem) remarks.push_back(*problem);
  if (packets_ == packets_before && tcp.iwarp == 0) {
    std::string message =
        input.path() +
        (counts_.frames == 0 ? " holds no packets" : " holds no RoCEv2 or iWARP packets");
    for (const std::string& remark : remarks) message += "\n  it " + remark;
    throw base::Error(ENODATA, message);
  }
  add_remark(remarks, counts_.unchecked, "packet",
             "cut short by the snap length, whose ICRCs cannot be checked");
  add_remark(remarks, counts_.uncaptured, "packet",
             "in batches beyond the snap length, whose headers were not captured");
  for (const std::string& remark : remarks) recording_.notes.push_back(input.path() + " " + remark);
}

std::vector<std::string> CaptureAnalyzer::describe_skipped() const {
  std::vector<std::string> remarks;
  for (size_t kind = 0; kind < skipped_kinds; ++kind) {
    add_remark(remarks, counts_.skipped[kind], "frame", skipped_names[kind]);
    if (kind == raw(Skipped::link_type) && counts_.skipped[kind] != 0)
      remarks.back() += base::format(" (number {})", counts_.unknown_link_type);
  }
  return remarks;
}

void CaptureAnalyzer::take(const Frame& frame) {
  ++counts_.frames;
  Dissected dissected = dissect_frame(frame);
  if (const auto* why = std::get_if<Skipped>(&dissected)) {
    ++counts_.skipped[raw(*why)];
    if (*why == Skipped::link_type) counts_.unknown_link_type = frame.link_type;
  } else if (const auto* segment = std::get_if<TcpSegment>(&dissected)) {
    tcp_.take(*segment, clamp_time(frame.time), capture_point_of(segment->interface));
  } else if (auto& datagram = std::get<Datagram>(dissected); is_roce(datagram)) {
    take_packets(datagram, clamp_time(frame.time));
  } else {
    ++counts_.skipped[raw(Skipped::other_traffic)];
  }
}

// Also sets the datagram's port to the one that its ICRCs cover.
bool CaptureAnalyzer::is_roce(Datagram& datagram) {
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

uint8_t CaptureAnalyzer::capture_point_of(uint32_t interface) {
  return capture_points_
      .try_emplace({files_, interface}, static_cast<uint8_t>(capture_points_.size()))
      .first->second;
}

void CaptureAnalyzer::take_packets(const Datagram& datagram, Timestamp time) {
  split_batch(datagram, segments_);
  const uint32_t source = recording_.untraced_party(datagram.flow.source);
  const uint32_t destination = recording_.untraced_party(datagram.flow.destination);
  PacketStream* stream = nullptr;
  for (const Segment& segment : segments_) {
    std::optional<Decoded> decoded = decode(segment.front, segment.size);
    if (decoded) {
      Step& step = decoded->step;
      step.time = time;
      step.order = ++packets_;
      step.capture_point = capture_point_of(datagram.interface);
      if (segment.has_bad_icrc) step.discard = trace::Discard::bad_icrc;
      if (datagram.is_ecn_marked()) step.flags |= Step::congested;
      if (segment.front.size() < segment.size) ++counts_.unchecked;
      recording_.store_headers(step, decoded->headers);
      if (decoded->packet.destination == management_qpn) {
        take_mad(segment, step, source, destination);
      } else {
        stream = &stream_for(*decoded, source, destination);
        stream->source_port = datagram.flow.source_port;
        stream->packets.push_back(step);
      }
    } else if (segment.front.size() >= std::min(segment.size, protocol::bth_bytes)) {
      ++counts_.skipped[raw(Skipped::malformed)];
    } else if (stream == nullptr) {
      ++counts_.skipped[raw(Skipped::truncated)];
    } else {
      ++counts_.uncaptured;
      const Step& before = stream->packets.back();
      if (closes_message(before.opcode().position)) continue;
      stream->packets.emplace_back(uncaptured_successor(before, segment.size)).order = ++packets_;
    }
  }
}

void CaptureAnalyzer::take_mad(const Segment& segment, const Step& step, uint32_t source,
                               uint32_t destination) {
  // A message must be captured up to its communication ids to be assigned to a handshake.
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
    recording_.events.push_back(
        {step.time,
         Event::Kind::packet,
         {destination, management_qpn},
         "a management datagram that is cut short, or not the connection manager's"});
    return;
  }
  const Op& op = handshakes_.add(*message, step, source, destination);
  const Connection& connection = recording_.connections[op.connection];
  const bool names_both = connection.requester.qp && connection.responder.qp;
  if (message->kind != protocol::CmMessage::Kind::rep || !names_both) return;

  const QpAddress active{connection.requester.party, *connection.requester.qp};
  const QpAddress passive{connection.responder.party, *connection.responder.qp};
  const auto first_reply = std::ranges::find(op.steps, raw(message->kind), &Step::value);
  if (first_reply->order != step.order) return;
  for (const auto& [from, to] : {std::pair(active, passive), std::pair(passive, active)}) {
    cm_peers_[to] = from;
    for (const bool requests : {false, true})
      current_streams_.erase({from.party, to, requests, Qpn{}});
  }
}

PacketStream& CaptureAnalyzer::stream_for(const Decoded& decoded, uint32_t source,
                                          uint32_t destination) {
  const Step& step = decoded.step;
  const QpAddress to{destination, decoded.packet.destination};
  const bool is_datagram = step.is_request() && step.opcode().service == Service::ud;
  PacketStream*& stream = current_streams_[{source, to, step.is_request(),
                                            is_datagram ? decoded.packet.source : Qpn{}}];
  if (stream != nullptr && !starts_new_connection(*stream, step)) return *stream;

  const bool is_first = stream == nullptr;
  stream =
      &streams_.emplace_back(PacketStream{source, to, step.is_request(), step.opcode().service});
  const auto cm_peer = cm_peers_.find(to);
  if (is_datagram) {
    if (!step.has(Step::truncated)) stream->source_qp = decoded.packet.source;
  } else if (is_first && cm_peer != cm_peers_.end() && cm_peer->second.party == source) {
    stream->source_qp = cm_peer->second.qp;
  }
  return *stream;
}

void CaptureAnalyzer::rebuild(PacketStream& stream) {
  const Endpoint sender{stream.source, stream.source_qp};
  const Endpoint receiver{stream.destination.party, stream.destination.qp};
  RequestFlow flow{recording_.add(stream.carries_requests
                                      ? Connection{sender, receiver, stream.service}
                                      : Connection{receiver, sender, stream.service})};
  std::deque<Step> none;
  std::deque<Step>& ours = stream.packets;
  std::deque<Step>& theirs = stream.opposite != nullptr ? stream.opposite->packets : none;
  // Within one file, the frames' order is more reliable than their times.
  const auto is_earlier = [&](const Step& left, const Step& right) {
    return files_ == 1 ? left.order < right.order : left.time <= right.time;
  };
  while (!ours.empty() || !theirs.empty()) {
    const bool is_our_turn =
        theirs.empty() || (!ours.empty() && is_earlier(ours.front(), theirs.front()));
    std::deque<Step>& next = is_our_turn ? ours : theirs;
    flow.add_packet(next.front());
    next.pop_front();
  }
  assign_steps_to_ops(recording_, flow);
}

void CaptureAnalyzer::finish() {
  progress_.show("rebuilding operations");
  tcp_.finish();
  for (PacketStream& stream : streams_) repeats_ += drop_duplicate_captures(stream.packets);
  if (repeats_ != 0) {
    recording_.notes.push_back(
        base::format("{} seen again on another interface or in another file; each counts once",
                     counted(repeats_, "packet")));
  }
  if (const size_t guesses = pair_streams(streams_); guesses != 0) {
    recording_.notes.push_back(base::format(
        "{} use the same PSNs as others, so their directions were paired by timing (inferred)",
        counted(guesses, "connection")));
  }
  for (PacketStream& stream : streams_) {
    if (stream.carries_requests || stream.opposite == nullptr) rebuild(stream);
  }
}

}  // namespace urnic::view
