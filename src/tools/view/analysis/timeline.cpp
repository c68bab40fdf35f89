#include "tools/view/analysis/timeline.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace urnic::view {
namespace {

// A smaller step back is jitter, and a larger one means that the clock was set.
constexpr Timestamp max_jitter = Duration(1ms).count();
constexpr Timestamp max_spread_of_delays = Duration(5ms).count();

using FirstTimes = std::unordered_map<uint64_t, Timestamp>;

bool is_answer(const Step& step) { return step.side == Side::responder && !step.is_cnp(); }

// Counts the requests whose PSN goes back, and the answers that come before their request.
size_t disorder_of(const Sightings& file, const std::vector<uint32_t>& order) {
  std::unordered_map<uint64_t, uint64_t> latest_psns;
  std::unordered_map<uint64_t, bool> was_requested;
  size_t disorder = 0;
  for (const uint32_t index : order) {
    const Sighting& packet = file[index];
    if (is_answer(packet.step))
      was_requested.try_emplace(Sighting::mix(packet.opposite_direction(), packet.step.psn), false);
    if (!packet.step.is_request()) continue;
    const protocol::Psn psn(packet.step.psn);
    const uint64_t stream =
        Sighting::mix(Sighting::mix(packet.direction(), raw(packet.qp)), packet.step.capture_point);
    uint64_t& latest = latest_psns.try_emplace(stream, psn.widened()).first->second;
    disorder += psn.near(latest) < latest ? 1 : 0;
    latest = psn.near(latest);
    bool& known =
        was_requested.try_emplace(Sighting::mix(packet.direction(), packet.step.psn), true)
            .first->second;
    disorder += std::exchange(known, true) ? 0 : 1;
  }
  return disorder;
}

Timestamp longest_silence_in(const Sightings& file, const std::vector<uint32_t>& order) {
  Timestamp longest = max_jitter;
  for (size_t place = 1; place < order.size(); ++place)
    longest =
        std::max(longest, file[order[place]].stated_time - file[order[place - 1]].stated_time);
  return longest;
}

// Returns, for each key that both have, by how much its first time is later in `one`.
std::vector<Timestamp> differences(const Sightings& one, auto key_in_one, const Sightings& other,
                                   auto key_in_other) {
  FirstTimes times;
  for (const Sighting& packet : other) {
    if (const std::optional<uint64_t> key = key_in_other(packet))
      times.try_emplace(*key, packet.step.time);
  }
  std::vector<Timestamp> found;
  for (const Sighting& packet : one) {
    const std::optional<uint64_t> key = key_in_one(packet);
    if (const auto match = key ? times.extract(*key) : FirstTimes::node_type())
      found.push_back(packet.step.time - match.mapped());
  }
  std::ranges::sort(found);
  return found;
}

// A resend in a later part of one capture looks like a shared packet too, so many must agree.
std::optional<Timestamp> shift_by_shared_packets(const Sightings& all, const Sightings& file) {
  const auto key = [](const Sighting& packet) {
    return std::optional(Sighting::mix(packet.identity(), packet.ip_id));
  };
  const std::vector<Timestamp> shifts = differences(all, key, file, key);
  const size_t count = shifts.size();
  if (count == 0 || 4 * count < std::min(all.size(), file.size()) ||
      shifts[count * 3 / 4] - shifts[count / 4] > max_spread_of_delays) {
    return std::nullopt;
  }
  return shifts[count / 2];
}

// With each direction in a file of its own, no answer may come before its request.
Timestamp shift_by_answers(const Sightings& all, const Sightings& file) {
  const auto request = [](const Sighting& packet) {
    return packet.step.is_request() && is_reliable(packet.step.opcode().service)
               ? std::optional(Sighting::mix(packet.direction(), packet.step.psn))
               : std::nullopt;
  };
  const auto answer = [](const Sighting& packet) {
    return is_answer(packet.step) && !packet.step.is_sequence_nak() &&
                   opens_message(packet.step.opcode().position)
               ? std::optional(Sighting::mix(packet.opposite_direction(), packet.step.psn))
               : std::nullopt;
  };
  const auto has_direction_of = [](const Sightings& packets, const Sighting& other) {
    return std::ranges::count(packets, other.direction(), &Sighting::direction) != 0;
  };
  if (has_direction_of(all, file.front())) return 0;
  // A single early answer may be to a request that the capture missed.
  const auto are_early = [](const std::vector<Timestamp>& delays) {
    return !delays.empty() && delays[delays.size() / 2] <= 0;
  };
  const std::vector<Timestamp> answered_here = differences(file, answer, all, request);
  if (are_early(answered_here)) return 1 - answered_here.front();
  const std::vector<Timestamp> answered_there = differences(all, answer, file, request);
  return are_early(answered_there) ? answered_there.front() - 1 : 0;
}

std::optional<uint8_t> only_capture_point(const Sightings& packets) {
  const uint8_t first = packets.front().step.capture_point;
  const auto is_same = [&](const Sighting& packet) { return packet.step.capture_point == first; };
  return std::ranges::all_of(packets, is_same) ? std::optional(first) : std::nullopt;
}

// Files that follow each other are parts of one capture, so a packet in both was sent twice.
void join_if_consecutive(const Sightings& all, Sightings& file) {
  const bool follows = file.front().step.time >= all.back().step.time ||
                       file.back().step.time <= all.front().step.time;
  const std::optional<uint8_t> point =
      follows && only_capture_point(file) ? only_capture_point(all) : std::nullopt;
  if (!point) return;
  for (Sighting& packet : file) packet.step.capture_point = *point;
}

}  // namespace

Timestamp SteadyClock::correct(Timestamp time, uint8_t capture_point) {
  Latest& latest = latest_[capture_point];
  if (std::exchange(latest.stated, time) > time) ++steps_back_;
  if (time + offset_ < latest.corrected - max_jitter) offset_ = latest_anywhere_ + 1 - time;
  latest.corrected = std::max(latest.corrected, clamp_time(time + offset_));
  latest_anywhere_ = std::max(latest_anywhere_, latest.corrected);
  return latest.corrected;
}

bool settle_order(Sightings& file) {
  if (std::ranges::is_sorted(file, {}, &Sighting::stated_time)) return false;
  std::vector<uint32_t> order(file.size());
  std::iota(order.begin(), order.end(), 0);
  const size_t disorder_in_file = disorder_of(file, order);
  const Timestamp silence_in_file = longest_silence_in(file, order);
  std::ranges::stable_sort(order, {}, [&](uint32_t index) { return file[index].stated_time; });
  // A clock that was set back leaves a silence like no other when the packets are sorted.
  if (disorder_in_file <= disorder_of(file, order) ||
      longest_silence_in(file, order) > std::max(2 * silence_in_file, Duration(1s).count())) {
    return false;
  }
  std::ranges::stable_sort(file, {}, &Sighting::stated_time);
  for (Sighting& packet : file) packet.step.time = packet.stated_time;
  return true;
}

Timestamp merge_file(Sightings& all, Sightings file) {
  if (all.empty()) all.swap(file);
  if (file.empty()) return 0;
  const std::optional<Timestamp> by_shared_packets = shift_by_shared_packets(all, file);
  const Timestamp shift = by_shared_packets ? *by_shared_packets : shift_by_answers(all, file);
  for (Sighting& packet : file) packet.step.time = clamp_time(packet.step.time + shift);
  if (!by_shared_packets) join_if_consecutive(all, file);

  for (Sightings earlier = std::exchange(all, {}); !earlier.empty() || !file.empty();) {
    const bool is_first =
        file.empty() || (!earlier.empty() && earlier.front().step.time <= file.front().step.time);
    Sightings& next = is_first ? earlier : file;
    all.push_back(next.front());
    next.pop_front();
  }
  return shift;
}

}  // namespace urnic::view
