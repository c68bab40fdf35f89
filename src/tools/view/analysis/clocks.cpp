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
// By the sender's clock and the receiver's: the least time that a packet seemed to take.
using Delays = std::map<std::pair<Clock, Clock>, Instant>;

constexpr size_t packets_sampled = 4096;

struct Sighting {
  Clock clock;
  Instant time;
};

// Source, destination, and the BTH or the like of an FPDU.
using PacketId = std::tuple<Address, Address, uint64_t, uint32_t>;
using Sightings = std::map<PacketId, Sighting>;

void sample(const Writer& writer, Sightings& sent, Sightings& received) {
  RecordCursor cursor(writer);
  for (size_t count = 0; count < packets_sampled && cursor.advance();) {
    const Record& record = cursor.record();
    const bool is_fpdu = record.kind == Kind::fpdu_sent || record.kind == Kind::fpdu_received;
    const bool is_sent = record.kind == Kind::packet_sent || record.kind == Kind::fpdu_sent;
    // They end with a PSN, an MSN or an address.
    const size_t telling_bytes = is_fpdu ? 16 : protocol::bth_bytes;
    const ConstBytes headers = record.behind(sizeof(trace::PacketBody));
    if ((!is_sent && !is_fpdu && record.kind != Kind::packet_received) ||
        headers.size() < telling_bytes) {
      continue;
    }
    const Address peer = record.body<trace::PacketBody>().peer;
    const Address own = writer.process.addresses[raw(peer.family())];
    const PacketId id{is_sent ? own : peer, is_sent ? peer : own, load_big<8>(headers.data()),
                      load_big<3>(&headers[telling_bytes - 3])};
    (is_sent ? sent : received).try_emplace(id, Sighting{writer.process.clock, record.time_ns});
    ++count;
  }
}

Delays least_delays(const std::vector<Writer>& writers) {
  Sightings sent;
  Sightings received;
  for (const Writer& writer : writers) sample(writer, sent, received);
  Delays delays;
  for (const auto& [id, arrival] : received) {
    const auto departure = sent.find(id);
    if (departure == sent.end()) continue;
    const Instant delay = arrival.time - departure->second.time;
    Instant& least =
        delays.try_emplace({departure->second.clock, arrival.clock}, delay).first->second;
    least = std::min(least, delay);
  }
  return delays;
}

// What to add to `other`'s times, beyond what is added to `known`'s. As in NTP, the quickest
// packets are taken to be equally quick both ways. Clocks that break no causality are left alone.
std::optional<Instant> difference(const Delays& delays, Clock known, Clock other) {
  const auto out = delays.find({known, other});
  const auto back = delays.find({other, known});
  if (out == delays.end() && back == delays.end()) return std::nullopt;
  if (back == delays.end()) return std::max<Instant>(-out->second, 0);
  if (out == delays.end()) return std::min<Instant>(back->second, 0);
  return out->second >= 0 && back->second >= 0 ? 0 : back->second / 2 - out->second / 2;
}

}  // namespace

void align_clocks(std::vector<Writer>& writers, std::vector<std::string>& notes) {
  std::set<Clock> clocks;
  for (const Writer& writer : writers) clocks.insert(writer.process.clock);
  if (clocks.size() < 2) return;

  const Delays delays = least_delays(writers);
  std::map<Clock, Instant> corrections;
  for (const Writer& writer : writers) {
    if (!corrections.try_emplace(writer.process.clock, 0).second) continue;
    for (std::vector<Clock> settled{writer.process.clock}; !settled.empty();) {
      const Clock known = settled.back();
      settled.pop_back();
      for (const Clock other : clocks) {
        const std::optional<Instant> more = difference(delays, known, other);
        if (more && corrections.try_emplace(other, corrections[known] + *more).second)
          settled.push_back(other);
      }
    }
  }
  for (Writer& writer : writers) {
    const Instant correction = writer.clock_correction = corrections[writer.process.clock];
    if (correction == 0 || clocks.erase(writer.process.clock) == 0) continue;
    notes.push_back(base::format(
        "the clock of {} was {} by about {}; its times are corrected (inferred)", writer.host,
        correction > 0 ? "behind" : "ahead", duration_text(std::abs(correction))));
  }
}

}  // namespace urnic::view
