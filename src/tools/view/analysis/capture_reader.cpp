#include "tools/view/analysis/capture_reader.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "tools/view/model/cm_fields.hpp"
#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

constexpr std::array<std::string_view, skipped_kinds> skipped_names{
    "of other traffic",
    "of a link type that urnic cannot read",
    "of InfiniBand's link control",
    "in a tunnel that urnic cannot open",
    "of fragmented IP, which RoCE never is",
    "cut off before the end of the BTH; capture with a snap length of 128 or more",
    "of TCP, cut too short to tell whether it is iWARP; capture with a snap length of 160 or more",
    "marked as RoCE or InfiniBand that hold no valid packet"};

// Smaller differences between files are the packets' time of flight.
constexpr Timestamp least_notable_shift = Duration(1ms).count();

void add_remark(std::vector<std::string>& remarks, uint64_t count, std::string_view noun,
                std::string_view words) {
  if (count != 0) remarks.push_back(base::format("has {} {}", counted(count, noun), words));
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

bool is_rdma(const Datagram& datagram) {
  return datagram.framing != Framing::udp ||
         datagram.flow.destination_port == base::roce_udp_port || looks_like_roce(datagram);
}

}  // namespace

CaptureReader::CaptureReader(Recording& recording, Progress& progress)
    : recording_(recording), progress_(progress), tcp_(recording) {
  recording.from_captures = true;
}

void CaptureReader::read(InputFile& input) {
  file_ = {};
  const std::optional<std::string> problem = read_frames(input, [&](const Frame& frame) {
    take(frame);
    if (progress_.count())
      progress_.show("reading " + input.path(), input.file_bytes_read(), input.file_bytes());
  });

  const StreamFinder::Counts tcp = tcp_.end_file();
  file_.skipped[raw(Skipped::other_traffic)] += tcp.other;
  file_.skipped[raw(Skipped::truncated_tcp)] += tcp.too_short;
  all_.account.iwarp_segments += tcp.iwarp;

  std::vector<std::string> remarks = describe_skipped();
  if (problem) remarks.push_back(*problem);
  if (file_.packets.empty() && tcp.iwarp == 0 && file_.unknown_opcodes.empty() &&
      file_.pause_frames == 0) {
    std::string message =
        input.path() +
        (file_.frames == 0 ? " holds no packets" : " holds no RoCE, InfiniBand or iWARP packets");
    for (const std::string& remark : remarks) message += "\n  it " + remark;
    throw base::Error(ENODATA, message);
  }
  add_file(remarks);
  for (const std::string& remark : remarks) recording_.notes.push_back(input.path() + " " + remark);
}

void CaptureReader::add_file(std::vector<std::string>& remarks) {
  PacketAccount& account = all_.account;
  for (size_t kind = 0; kind < skipped_kinds; ++kind) {
    const bool is_other = kind == raw(Skipped::other_traffic) || kind == raw(Skipped::link_control);
    (is_other ? account.other_traffic : account.unreadable) += file_.skipped[kind];
  }
  for (const auto& [opcode, count] : file_.unknown_opcodes) account.unknown_opcodes += count;
  account.pauses += file_.pause_frames;
  account.beyond_snap_length += file_.uncaptured;

  add_remark(remarks, file_.unchecked, "packet",
             "cut short by the snap length or by a switch, whose ICRCs cannot be checked");
  add_remark(remarks, file_.uncaptured, "packet",
             "in batches beyond the snap length, whose headers were not captured");
  add_remark(remarks, file_.pauses.size(), "pause frame",
             "that stop a link or one of its priorities (PFC)");
  const bool was_sorted = settle_order(file_.packets);
  add_remark(
      remarks, file_.clock.steps_back(), "place",
      was_sorted
          ? "where time steps back; its packets are taken in the order of their times"
          : "where time steps back; its packets keep their order, and their times are moved");
  const Timestamp shift = merge_file(all_.packets, std::move(file_.packets));
  if (std::abs(shift) >= least_notable_shift) {
    remarks.push_back(
        base::format("has a clock that is {} {} the first file's; its times are moved (inferred)",
                     duration_text(std::abs(shift)), shift > 0 ? "behind" : "ahead of"));
  }
  for (const PauseFrame& pause : file_.pauses)
    all_.pauses.push_back({clamp_time(pause.time + shift), pause.priorities});
}

std::vector<std::string> CaptureReader::describe_skipped() const {
  constexpr uint8_t first_of_manufacturers = 0xc0;
  std::vector<std::string> remarks;
  for (size_t kind = 0; kind < skipped_kinds; ++kind) {
    add_remark(remarks, file_.skipped[kind], "frame", skipped_names[kind]);
    if (kind == raw(Skipped::link_type) && file_.skipped[kind] != 0)
      remarks.back() += base::format(" (number {})", file_.unknown_link_type);
  }
  for (const auto& [opcode, count] : file_.unknown_opcodes) {
    add_remark(remarks, count, "packet",
               base::format("with the opcode {:#04x}, which urnic does not know{}", opcode,
                            opcode >= first_of_manufacturers
                                ? "; it is a manufacturer's own, as those of DC are"
                                : ""));
  }
  return remarks;
}

void CaptureReader::take(const Frame& frame) {
  ++file_.frames;
  const Timestamp time = clamp_time(frame.time);
  const Dissected dissected = dissect_frame(frame);
  if (const auto* why = std::get_if<Skipped>(&dissected)) {
    ++file_.skipped[raw(*why)];
    if (*why == Skipped::link_type) file_.unknown_link_type = frame.link_type;
  } else if (const auto* segment = std::get_if<TcpSegment>(&dissected)) {
    take_segment(*segment, time);
  } else if (const auto* pause = std::get_if<Pause>(&dissected)) {
    ++file_.pause_frames;
    if (pause->priorities != 0)
      file_.pauses.push_back({file_.clock.without_steps(time), pause->priorities});
  } else if (const auto& datagram = std::get<Datagram>(dissected); is_rdma(datagram)) {
    take_packets(datagram, time);
  } else {
    ++file_.skipped[raw(Skipped::other_traffic)];
  }
}

uint8_t CaptureReader::capture_point_of(uint32_t interface) {
  const auto [known, is_new] = file_.capture_points.try_emplace(interface, next_capture_point_);
  if (is_new) ++next_capture_point_;
  return known->second;
}

void CaptureReader::take_segment(const TcpSegment& segment, Timestamp time) {
  const uint8_t point = capture_point_of(segment.interface);
  time = file_.clock.correct(time, point);
  if (segment_copies_.is_copy(segment, time, point)) {
    ++mirrored_segments_;
  } else {
    tcp_.take(segment, time, point);
  }
}

void CaptureReader::take_packets(const Datagram& datagram, Timestamp time) {
  split_batch(datagram, segments_);
  const protocol::Flow& flow = datagram.flow;
  const bool has_lids = datagram.framing == Framing::infiniband;
  const uint8_t point = capture_point_of(datagram.interface);
  const Timestamp steady_time = file_.clock.correct(time, point);
  const size_t packets_before = file_.packets.size();
  for (const Segment& segment : segments_) {
    std::optional<Decoded> decoded = decode(segment.front, segment.size);
    if (!decoded) {
      take_unreadable(segment, file_.packets.size() == packets_before);
      continue;
    }
    Step& step = decoded->step;
    step.time = steady_time;
    step.capture_point = point;
    if (datagram.is_ecn_marked()) step.flags |= Step::congested;
    if (segment.icrc == Icrc::unchecked) ++file_.unchecked;
    const Qpn qp = decoded->packet.destination;
    const bool is_cm = qp == management_qpn && segment.size == protocol::cm_packet_bytes;
    recording_.store_headers(
        step, is_cm ? segment.front.first(std::min(segment.front.size(), stored_cm_bytes))
                    : decoded->headers);
    file_.packets.push_back(
        {.step = step,
         .stated_time = time,
         .source = has_lids ? recording_.party_with_lid(flow.source_port)
                            : recording_.untraced_party(flow.source),
         .destination = has_lids ? recording_.party_with_lid(flow.destination_port)
                                 : recording_.untraced_party(flow.destination),
         .qp = qp,
         .source_qp = step.opcode().has(protocol::Header::deth) ? decoded->packet.source : Qpn{},
         .source_port = has_lids ? uint16_t{0} : flow.source_port,
         .ip_id = datagram.ip_id,
         .icrc = segment.icrc,
         .has_cm_size = is_cm});
  }
}

void CaptureReader::take_unreadable(const Segment& segment, bool is_first) {
  if (segment.front.size() >= protocol::bth_bytes &&
      protocol::opcode_of(raw(segment.front[0])).role == protocol::Role::undefined) {
    ++file_.unknown_opcodes[raw(segment.front[0])];
  } else if (segment.front.size() >= std::min(segment.size, protocol::bth_bytes)) {
    ++file_.skipped[raw(Skipped::malformed)];
  } else if (is_first) {
    ++file_.skipped[raw(Skipped::truncated)];
  } else {
    ++file_.uncaptured;
    Sighting next = file_.packets.back();
    if (closes_message(next.step.opcode().position)) return;
    next.step = uncaptured_successor(next.step, segment.size);
    next.icrc = Icrc::unchecked;
    file_.packets.push_back(next);
  }
}

void CaptureReader::note(uint64_t count, std::string_view words) {
  if (count != 0)
    recording_.notes.push_back(base::format("{} {}", counted(count, "packet"), words));
}

Captured CaptureReader::finish() {
  tcp_.finish();
  // A packet beyond the snap length has been counted as such, so its copies are not counted again.
  const auto seen = [this] {
    return std::ranges::count_if(
        all_.packets, [](const Sighting& packet) { return !packet.step.has(Step::inferred); });
  };
  const auto seen_before = seen();
  note(mirrored_segments_ + drop_mirrored_copies(all_.packets),
       "seen again at once, as when a switch mirrors both directions of a port; each counts once");
  note(drop_copies_from_other_points(all_.packets),
       "seen again on another interface or in another file; each counts once");
  all_.account.copies = mirrored_segments_ + seen_before - seen();

  const Alterations alterations = judge_icrcs(all_.packets);
  note(alterations.ports,
       "with an ICRC that is right for another UDP port; where they were answered, the port was "
       "altered only on the way to the capture");
  note(alterations.others,
       "with a wrong ICRC that were accepted all the same; the capture has altered them");
  std::ranges::sort(all_.pauses, {}, &PauseFrame::time);
  uint32_t order = 0;
  for (Sighting& packet : all_.packets) packet.step.order = ++order;
  return std::move(all_);
}

}  // namespace urnic::view
