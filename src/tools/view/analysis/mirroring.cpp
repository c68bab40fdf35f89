#include "tools/view/analysis/mirroring.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace urnic::view {
namespace {

constexpr Timestamp max_mirror_delay = Duration(1ms).count();

// What one address sent to another.
struct Direction {
  size_t originals = 0;
  size_t repeats = 0;
  std::optional<uint16_t> first_ip_id;
  bool counts_ip_ids = false;
  uint64_t latest_nak = 0;
  uint64_t latest_resend = 0;
};

// Resends are rare, but a mirror that copies packets copies most of them.
bool is_mostly_repeated(uint64_t originals, uint64_t repeats) { return 3 * repeats > originals; }

template <typename Predicate>
size_t erase_numbered(Sightings& packets, Predicate is_unwanted) {
  size_t kept = 0;
  for (size_t number = 0; number < packets.size(); ++number) {
    if (!is_unwanted(packets[number], number)) packets[kept++] = packets[number];
  }
  const size_t removed = packets.size() - kept;
  packets.resize(kept);
  return removed;
}

// A request was accepted if it has an answer, and an answer if its request was sent only once.
std::unordered_set<uint64_t> directions_with_accepted_damage(const Sightings& packets) {
  struct Requested {
    unsigned wrong = 0;
    unsigned others = 0;
  };
  std::unordered_map<uint64_t, Requested> requests;
  std::unordered_set<uint64_t> with_handshakes;
  for (const Sighting& packet : packets) {
    if (packet.qp == management_qpn) with_handshakes.insert(packet.direction());
    if (!packet.step.is_request()) continue;
    Requested& copies = requests[Sighting::mix(packet.direction(), packet.step.psn)];
    ++(packet.icrc == Icrc::right ? copies.others : copies.wrong);
  }
  std::unordered_set<uint64_t> accepted;
  for (const Sighting& packet : packets) {
    const bool is_answered_handshake =
        packet.qp == management_qpn && with_handshakes.contains(packet.opposite_direction());
    if (is_answered_handshake && packet.icrc == Icrc::wrong) accepted.insert(packet.direction());
    if (packet.step.side != Side::responder || packet.step.is_cnp()) continue;
    const auto request = requests.find(Sighting::mix(packet.opposite_direction(), packet.step.psn));
    if (request == requests.end()) continue;
    if (request->second.others == 0) accepted.insert(packet.opposite_direction());
    const bool is_obeyed =
        packet.step.is_nak() || request->second.wrong + request->second.others == 1;
    if (is_obeyed && packet.icrc == Icrc::wrong) accepted.insert(packet.direction());
  }
  return accepted;
}

}  // namespace

std::optional<uint64_t> RecentPackets::see(uint64_t identity, Timestamp time, uint64_t number) {
  const Seen before =
      std::exchange(table_[Sighting::mix(identity, 0) % table_.size()], {identity, time, number});
  const bool is_recent = before.identity == identity && before.time >= time - max_mirror_delay;
  return is_recent ? std::optional(before.number) : std::nullopt;
}

bool SegmentCopies::is_copy(const TcpSegment& segment, Timestamp time, uint8_t capture_point) {
  const uint64_t ports = uint64_t{segment.flow.source_port} << 16 | segment.flow.destination_port;
  const uint64_t identity =
      Sighting::mix(Sighting::mix(ports << 32 | segment.sequence,
                                  uint64_t{segment.fingerprint} << 32 | segment.size),
                    segment.flags << 8 | capture_point);
  const bool repeats = recent_.see(identity, time, 0).has_value();
  ++(repeats ? repeats_ : originals_);
  return repeats && is_mostly_repeated(originals_, repeats_);
}

// A resend has a new IPv4 ID. Where the IDs tell nothing, it follows a NAK, and its answer follows
// the resend.
size_t drop_mirrored_copies(Sightings& packets) {
  RecentPackets recent;
  std::unordered_map<uint64_t, Direction> directions;
  std::vector<bool> repeats(packets.size());
  uint64_t number = 0;
  for (const Sighting& packet : packets) {
    Direction& direction = directions[packet.direction()];
    Direction& opposite = directions[packet.opposite_direction()];
    if (!direction.first_ip_id) direction.first_ip_id = packet.ip_id;
    direction.counts_ip_ids |= packet.ip_id != *direction.first_ip_id;
    const Step& step = packet.step;
    const uint64_t identity = Sighting::mix(packet.identity(), step.capture_point);
    const auto earlier = recent.see(Sighting::mix(identity, packet.ip_id), step.time, ++number);
    const uint64_t latest_cause = step.is_request() ? opposite.latest_nak : opposite.latest_resend;
    const bool is_repeat = earlier && (direction.counts_ip_ids || *earlier > latest_cause);
    repeats[number - 1] = is_repeat;
    ++(is_repeat ? direction.repeats : direction.originals);
    if (step.is_nak() && !is_repeat) direction.latest_nak = number;
    if (step.is_request() && earlier && !is_repeat) direction.latest_resend = number;
  }
  if (std::ranges::count(repeats, true) < 2 && packets.size() > 2) return 0;
  return erase_numbered(packets, [&](const Sighting& packet, size_t index) {
    if (!repeats[index]) return false;
    const Direction& direction = directions[packet.direction()];
    return is_mostly_repeated(direction.originals, direction.repeats);
  });
}

// A packet was sent as often as any one point saw it.
size_t drop_copies_from_other_points(Sightings& packets) {
  const auto is_elsewhere = [&](const Sighting& packet) {
    return packet.step.capture_point != packets.front().step.capture_point;
  };
  if (std::ranges::none_of(packets, is_elsewhere)) return 0;
  std::unordered_map<uint64_t, uint32_t> times_seen;
  std::unordered_map<uint64_t, uint32_t> times_kept;
  return erase_numbered(packets, [&](const Sighting& packet, size_t /*number*/) {
    const uint32_t seen_here =
        ++times_seen[Sighting::mix(packet.identity(), packet.step.capture_point)];
    uint32_t& kept = times_kept[packet.identity()];
    return std::exchange(kept, std::max(kept, seen_here)) >= seen_here;
  });
}

Alterations judge_icrcs(Sightings& packets) {
  struct Tally {
    size_t checked = 0;
    size_t wrong = 0;
  };
  Alterations alterations;
  alterations.ports = std::ranges::count(packets, Icrc::right_for_another_port, &Sighting::icrc);
  if (std::ranges::count(packets, Icrc::wrong, &Sighting::icrc) == 0) return alterations;

  std::unordered_map<uint64_t, Tally> tallies;
  for (const Sighting& packet : packets) {
    tallies[packet.direction()].checked += packet.icrc != Icrc::unchecked ? 1 : 0;
    tallies[packet.direction()].wrong += packet.icrc == Icrc::wrong ? 1 : 0;
  }
  std::erase_if(tallies, [](const auto& entry) {
    return 10 * entry.second.wrong < 9 * entry.second.checked;
  });
  const auto accepted =
      tallies.empty() ? std::unordered_set<uint64_t>() : directions_with_accepted_damage(packets);
  for (Sighting& packet : packets) {
    if (packet.icrc != Icrc::wrong) continue;
    const bool is_altered =
        tallies.contains(packet.direction()) && accepted.contains(packet.direction());
    if (is_altered) ++alterations.others;
    if (!is_altered) packet.step.discard = trace::Discard::bad_icrc;
  }
  return alterations;
}

}  // namespace urnic::view
