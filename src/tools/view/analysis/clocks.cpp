#include "tools/view/analysis/clocks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using trace::Kind;
using Clock = uint64_t;
// The smallest apparent packet delay, keyed by the sender's clock and the receiver's.
using Delays = std::map<std::pair<Clock, Clock>, Timestamp>;

constexpr size_t packets_sampled = 4096;

struct ClockReading {
  Clock clock;
  Timestamp time;
};

// The source, the destination, and the BTH or the start of an FPDU.
using PacketId = std::tuple<Address, Address, uint64_t, uint32_t>;
using ReadingsByPacket = std::map<PacketId, ClockReading>;

void sample(const TracedProcess& traced, ReadingsByPacket& sent, ReadingsByPacket& received) {
  RecordCursor cursor(traced);
  for (size_t count = 0; count < packets_sampled && cursor.advance();) {
    const Record& record = cursor.record();
    const bool is_fpdu = record.kind == Kind::fpdu_sent || record.kind == Kind::fpdu_received;
    const bool is_sent = record.kind == Kind::packet_sent || record.kind == Kind::fpdu_sent;
    // These bytes end with a PSN, an MSN or an address.
    const size_t id_bytes = is_fpdu ? 16 : protocol::bth_bytes;
    const ConstBytes headers = record.after(sizeof(trace::PacketBody));
    if ((!is_sent && !is_fpdu && record.kind != Kind::packet_received) ||
        headers.size() < id_bytes) {
      continue;
    }
    const Address peer = record.body<trace::PacketBody>().peer;
    const Address own = traced.process.addresses[raw(peer.family())];
    const PacketId id{is_sent ? own : peer, is_sent ? peer : own, load_big<8>(headers.data()),
                      load_big<3>(&headers[id_bytes - 3])};
    (is_sent ? sent : received).try_emplace(id, ClockReading{traced.process.clock, record.time_ns});
    ++count;
  }
}

Delays least_delays(const std::vector<TracedProcess>& processes) {
  ReadingsByPacket sent;
  ReadingsByPacket received;
  for (const TracedProcess& traced : processes) sample(traced, sent, received);
  Delays delays;
  for (const auto& [id, arrival] : received) {
    const auto departure = sent.find(id);
    if (departure == sent.end()) continue;
    const Timestamp delay = arrival.time - departure->second.time;
    Timestamp& least =
        delays.try_emplace({departure->second.clock, arrival.clock}, delay).first->second;
    least = std::min(least, delay);
  }
  return delays;
}

// Returns `other`'s correction relative to `known`'s. As in NTP, the fastest packets are assumed to
// be equally fast both ways. Clocks that cause no negative delay are not corrected.
std::optional<Timestamp> difference(const Delays& delays, Clock known, Clock other) {
  const auto out = delays.find({known, other});
  const auto back = delays.find({other, known});
  if (out == delays.end() && back == delays.end()) return std::nullopt;
  if (back == delays.end()) return std::max<Timestamp>(-out->second, 0);
  if (out == delays.end()) return std::min<Timestamp>(back->second, 0);
  return out->second >= 0 && back->second >= 0 ? 0 : back->second / 2 - out->second / 2;
}

}  // namespace

void align_clocks(std::vector<TracedProcess>& processes, std::vector<std::string>& notes) {
  std::set<Clock> clocks;
  for (const TracedProcess& traced : processes) clocks.insert(traced.process.clock);
  if (clocks.size() < 2) return;

  const Delays delays = least_delays(processes);
  std::map<Clock, Timestamp> corrections;
  for (const TracedProcess& traced : processes) {
    if (!corrections.try_emplace(traced.process.clock, 0).second) continue;
    for (std::vector<Clock> settled{traced.process.clock}; !settled.empty();) {
      const Clock known = settled.back();
      settled.pop_back();
      for (const Clock other : clocks) {
        const std::optional<Timestamp> more = difference(delays, known, other);
        if (more && corrections.try_emplace(other, corrections[known] + *more).second)
          settled.push_back(other);
      }
    }
  }
  for (TracedProcess& traced : processes) {
    const Timestamp correction = traced.clock_correction = corrections[traced.process.clock];
    if (correction == 0 || clocks.erase(traced.process.clock) == 0) continue;
    notes.push_back(base::format(
        "the clock of {} was {} by about {}; its times are corrected (inferred)", traced.host,
        correction > 0 ? "behind" : "ahead", duration_text(std::abs(correction))));
  }
}

}  // namespace urnic::view
