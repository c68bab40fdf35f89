#include "tools/view/analysis/capture_analyzer.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/text.hpp"
#include "tools/view/analysis/handshakes.hpp"
#include "tools/view/analysis/pairing.hpp"
#include "tools/view/model/cm_fields.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// No window is this wide, so a larger jump in PSNs starts the QP's next connection.
constexpr uint64_t widest_window = 1 << 20;
constexpr ptrdiff_t max_displacement = 64;

bool starts_new_connection(const PacketStream& stream, const Step& packet) {
  const Step& previous = stream.packets.back();
  if (packet.is_cnp() || previous.is_cnp() || stream.service == Service::ud) return false;
  const uint64_t before = protocol::Psn(previous.psn).widened();
  const uint64_t psn = protocol::Psn(packet.psn).near(before);
  const bool follows_read = previous.is_request() && previous.opcode().operation == Operation::read;
  return psn + widest_window < before || (psn > before + widest_window && !follows_read);
}

// A packet that one capture point missed may come from another behind its successors. That is no
// resend, so it moves ahead of them.
void append_in_order(std::deque<Step>& packets, Step packet) {
  const auto distance_to = [&](const Step& other) {
    const uint64_t own = protocol::Psn(packet.psn).widened();
    return static_cast<int64_t>(protocol::Psn(other.psn).near(own) - own);
  };
  auto place = packets.end();
  while (place != packets.begin() && packets.end() - place < max_displacement &&
         place[-1].capture_point != packet.capture_point && distance_to(place[-1]) > 0) {
    --place;
  }
  const bool fills_gap = place != packets.end() && !packet.is_cnp() && !packet.is_nak() &&
                         (place == packets.begin() || distance_to(place[-1]) < 0) &&
                         packet.time - place->time < Duration(1ms).count();
  if (!fills_gap) return packets.push_back(packet);
  packet.time = place->time;
  packet.order = place->order;
  packets.insert(place, packet);
}

class CaptureAnalyzer {
 public:
  CaptureAnalyzer(Recording& recording, Captured captured)
      : recording_(recording), captured_(std::move(captured)), handshakes_(recording) {}

  void run() {
    for (Sightings& packets = captured_.packets; !packets.empty(); packets.pop_front())
      take(packets.front());
    note(pair_streams(streams_),
         "use the same PSNs as others, so their directions were paired by timing (inferred)");
    for (PacketStream& stream : streams_) {
      if (stream.carries_requests || stream.opposite == nullptr) rebuild(stream);
    }
    note(unanswered_,
         "whose requests have no answer in the capture: it may show one direction only, or nothing "
         "answered");
    note(unrequested_,
         "whose answers have no request in the capture: it may show one direction only");
    for (const Op& op : recording_.ops) {
      captured_.account.in_operations += std::ranges::count_if(op.steps, [](const Step& step) {
        return step.kind == Step::Kind::packet && !step.has(Step::inferred | Step::shared);
      });
    }
    recording_.account = captured_.account.text();
  }

 private:
  struct StreamKey {
    bool operator==(const StreamKey&) const = default;

    uint32_t source;
    QpAddress destination;
    bool carries_requests;
    Qpn source_qp;
  };

  struct KeyHash {
    size_t operator()(const StreamKey& key) const {
      return Sighting::mix(Sighting::mix(uint64_t{key.source} << 32 | key.destination.party,
                                         raw(key.destination.qp)),
                           uint64_t{raw(key.source_qp)} << 1 | uint64_t{key.carries_requests});
    }
  };

  void take(const Sighting& packet) {
    // QP 0 is the subnet manager's.
    if (packet.qp == management_qpn ||
        (packet.qp == Qpn{} && packet.step.opcode().service == Service::ud))
      return take_mad(packet);
    PacketStream& stream = stream_for(packet);
    stream.source_port = packet.source_port;
    stream.service == Service::ud ? stream.packets.push_back(packet.step)
                                  : append_in_order(stream.packets, packet.step);
  }

  void take_mad(const Sighting& packet) {
    // A message must be captured up to its communication ids to be assigned to a handshake.
    constexpr size_t least_bytes =
        protocol::cm_packet_bytes - protocol::icrc_bytes - protocol::mad_bytes + 32;
    const Step& step = packet.step;
    const auto message = packet.has_cm_size && step.header_bytes >= least_bytes
                             ? parse_cm_front(recording_.headers_of(step))
                             : std::nullopt;
    if (!message) {
      captured_.account.management += step.has(Step::inferred) ? 0 : 1;
      recording_.events.push_back(
          {step.time,
           Event::Kind::packet,
           {packet.destination, packet.qp},
           "a management datagram that is cut short, or not the connection manager's"});
      return;
    }
    const Op& op = handshakes_.add(*message, step, packet.source, packet.destination);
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

  PacketStream& stream_for(const Sighting& packet) {
    const Step& step = packet.step;
    const QpAddress to{packet.destination, packet.qp};
    PacketStream*& stream =
        current_streams_[{packet.source, to, step.is_request(), packet.source_qp}];
    if (stream != nullptr && !starts_new_connection(*stream, step)) return *stream;

    const bool is_first = stream == nullptr;
    stream = &streams_.emplace_back(
        PacketStream{packet.source, to, step.is_request(), step.opcode().service});
    const auto cm_peer = cm_peers_.find(to);
    if (step.is_request() && step.opcode().service == Service::ud) {
      if (!step.has(Step::truncated)) stream->source_qp = packet.source_qp;
    } else if (is_first && cm_peer != cm_peers_.end() && cm_peer->second.party == packet.source) {
      stream->source_qp = cm_peer->second.qp;
    }
    return *stream;
  }

  void rebuild(PacketStream& stream) {
    const Endpoint sender{stream.source, stream.source_qp};
    const Endpoint receiver{stream.destination.party, stream.destination.qp};
    RequestFlow flow{recording_.add(stream.carries_requests
                                        ? Connection{sender, receiver, stream.service}
                                        : Connection{receiver, sender, stream.service})};
    if (stream.opposite == nullptr && is_reliable(stream.service))
      ++(stream.carries_requests ? unanswered_ : unrequested_);
    std::deque<Step>& ours = stream.packets;
    std::deque<Step>& theirs = stream.opposite != nullptr ? stream.opposite->packets : no_packets_;
    while (!ours.empty() || !theirs.empty()) {
      const bool is_our_turn =
          theirs.empty() || (!ours.empty() && ours.front().order < theirs.front().order);
      std::deque<Step>& next = is_our_turn ? ours : theirs;
      flow.add_packet(next.front());
      next.pop_front();
    }
    mark_stalls(flow, captured_.pauses);
    captured_.account.without_request += assign_steps_to_ops(recording_, flow);
  }

  void note(size_t connections, std::string_view words) {
    if (connections != 0)
      recording_.notes.push_back(base::format("{} {}", counted(connections, "connection"), words));
  }

  Recording& recording_;
  Captured captured_;
  Handshakes handshakes_;
  std::deque<PacketStream> streams_;
  std::unordered_map<StreamKey, PacketStream*, KeyHash> current_streams_;
  std::map<QpAddress, QpAddress> cm_peers_;  // The QP pairs that CM messages have named.
  std::deque<Step> no_packets_;
  size_t unanswered_ = 0;
  size_t unrequested_ = 0;
};

}  // namespace

void analyze_captures(Recording& recording, Captured captured) {
  CaptureAnalyzer(recording, std::move(captured)).run();
}

}  // namespace urnic::view
