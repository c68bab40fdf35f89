#include "tools/view/analysis/pairing.hpp"

#include <algorithm>
#include <cassert>
#include <queue>
#include <unordered_map>
#include <utility>

namespace urnic::view {
namespace {

using protocol::Role;

// This many responses at the start of a stream, and as many at its end, are sampled.
constexpr size_t samples_per_end = 8;
// Of the requests that have a sample's PSN and are still unpaired, this many of the latest are
// tried, and as many of the earliest.
constexpr size_t max_matches = 48;
constexpr size_t max_streams_to_eliminate = 1000;
constexpr uint64_t nearby_psns = 4096;

struct Candidate {
  uint32_t order;
  uint32_t stream;
  Role answered_by;
  // Once its stream is paired, the distances to neighbours that may not be.
  uint32_t skip_back = 1;
  uint32_t skip_on = 1;
};

// Compared in order: the percentage of matches, the same UDP port, the same last PSN, the matches.
using Score = std::tuple<size_t, bool, bool, size_t>;

struct Proposal {
  // The best score wins. Among equal scores, the earliest requests pair with the earliest
  // responses.
  bool operator<(const Proposal& other) const {
    return std::tie(score, other.responses, other.requests) <
           std::tie(other.score, responses, requests);
  }

  Score score;
  uint32_t requests;  // Streams are numbered in the order of their first packets.
  uint32_t responses;
  bool has_rival = false;
};

// What is compared for each candidate, kept together so that many connections stay in the cache.
struct Traits {
  uint32_t last_psn = 0;
  uint16_t source_port = 0;
  bool is_paired = false;
  uint8_t matches = 0;
  uint8_t latest_sample = 0;
  Qpn qp{};
  std::optional<Qpn> source_qp{};
};

Role answer_to(Operation operation) {
  if (is_atomic(operation)) return Role::atomic_acknowledge;
  return awaits_response(operation) ? Role::read_response : Role::acknowledge;
}

uint64_t key_of(uint32_t requester, uint32_t responder, uint64_t psn) {
  return (uint64_t{requester} << 44) ^ (uint64_t{responder} << 24) ^ psn;
}

std::vector<const Step*> samples_of(const PacketStream& responses) {
  std::vector<const Step*> samples;
  const size_t count = responses.packets.size();
  for (size_t index = 0; index < count; ++index) {
    if (index == samples_per_end) index = std::max(index, count - samples_per_end);
    // A sequence NAK names a request that may not have been seen yet.
    const Step& response = responses.packets[index];
    if (!response.is_cnp() && !response.is_sequence_nak()) samples.push_back(&response);
  }
  return samples;
}

bool may_pair(const PacketStream& requests, const PacketStream& responses) {
  return requests.opposite == nullptr && is_reliable(requests.service) &&
         requests.source_qp.value_or(responses.destination.qp) == responses.destination.qp &&
         responses.source_qp.value_or(requests.destination.qp) == requests.destination.qp;
}

bool are_near(const PacketStream& requests, const PacketStream& responses) {
  const uint64_t first = protocol::Psn(requests.packets.front().psn).widened();
  const Step& response = responses.packets.front();
  const uint64_t psn = protocol::Psn(response.psn).near(first);
  return response.is_cnp() ||
         (psn + nearby_psns > first && psn < first + requests.packets.size() + nearby_psns);
}

class Pairing {
 public:
  explicit Pairing(std::deque<PacketStream>& streams) : streams_(streams) {
    for (const PacketStream& stream : streams) {
      if (stream.carries_requests) continue;
      for (const Step* sample : samples_of(stream)) {
        candidates_[key_of(stream.destination.party, stream.source, sample->psn)];
      }
    }
    traits_.reserve(streams.size());
    for (const PacketStream& stream : streams) {
      if (stream.carries_requests && is_reliable(stream.service))
        index_requests(stream, static_cast<uint32_t>(traits_.size()));
      traits_.push_back({.last_psn = static_cast<uint32_t>(stream.packets.back().psn),
                         .source_port = stream.source_port,
                         .qp = stream.destination.qp,
                         .source_qp = stream.source_qp});
    }
    for (auto& [key, candidates] : candidates_)
      std::ranges::sort(candidates, {}, &Candidate::order);
  }

  size_t run() {
    pair_those_that_name_each_other();
    accept_proposals();
    std::map<std::pair<uint32_t, uint32_t>, std::vector<PacketStream*>> unpaired;
    for (PacketStream& stream : streams_) {
      if (stream.carries_requests && stream.opposite == nullptr)
        unpaired[{stream.source, stream.destination.party}].push_back(&stream);
    }
    for (PacketStream& stream : streams_) {
      if (stream.carries_requests || stream.opposite != nullptr) continue;
      pair_by_elimination(stream, unpaired[{stream.destination.party, stream.source}]);
    }
    for (PacketStream& stream : streams_) fill_in_source_qp(stream);
    return guesses_;
  }

 private:
  void index_requests(const PacketStream& requests, uint32_t number) {
    for (const Step& request : requests.packets) {
      const auto wanted =
          candidates_.find(key_of(requests.source, requests.destination.party, request.psn));
      if (wanted == candidates_.end()) continue;
      wanted->second.push_back({request.order, number, answer_to(request.opcode().operation)});
    }
  }

  // CM messages have named both QPs, so the PSNs need not tell.
  void pair_those_that_name_each_other() {
    std::map<std::pair<QpAddress, QpAddress>, uint32_t> named;
    for (uint32_t number = 0; number < streams_.size(); ++number) {
      PacketStream& stream = streams_[number];
      if (!stream.source_qp || !is_reliable(stream.service)) continue;
      const QpAddress source{stream.source, *stream.source_qp};
      if (stream.carries_requests) {
        named[{source, stream.destination}] = number;
      } else if (const auto requests = named.extract({stream.destination, source})) {
        traits_[requests.mapped()].is_paired = true;
        pair(streams_[requests.mapped()], stream);
      }
    }
  }

  // Returns the nearest unpaired candidate from `start` on in this direction, or a place outside.
  ptrdiff_t nearest_unpaired(std::vector<Candidate>& candidates, ptrdiff_t start,
                             int direction) const {
    const auto skip = direction < 0 ? &Candidate::skip_back : &Candidate::skip_on;
    ptrdiff_t found = start;
    while (found >= 0 && found < std::ssize(candidates) &&
           traits_[candidates[found].stream].is_paired) {
      found += direction * static_cast<ptrdiff_t>(candidates[found].*skip);
    }
    while (start != found) {
      const auto distance = static_cast<uint32_t>((found - start) * direction);
      start += direction * static_cast<ptrdiff_t>(std::exchange(candidates[start].*skip, distance));
    }
    return found;
  }

  void count_matches(const PacketStream& responses, const Step& sample, uint8_t sample_number) {
    auto& candidates =
        candidates_[key_of(responses.destination.party, responses.source, sample.psn)];
    const auto count = [&](const Candidate& candidate) {
      Traits& requests = traits_[candidate.stream];
      const bool fits =
          (sample.is_nak() || candidate.answered_by == sample.opcode().role) &&
          requests.source_qp.value_or(responses.destination.qp) == responses.destination.qp &&
          responses.source_qp.value_or(requests.qp) == requests.qp;
      if (!fits || std::exchange(requests.latest_sample, sample_number) == sample_number) return;
      if (requests.matches++ == 0) matched_.push_back(candidate.stream);
    };
    ptrdiff_t late = std::ranges::lower_bound(candidates, sample.order, {}, &Candidate::order) -
                     candidates.begin();
    for (size_t tried = 0;
         tried < max_matches && (late = nearest_unpaired(candidates, late - 1, -1)) >= 0; ++tried)
      count(candidates[late]);
    ptrdiff_t early = -1;
    for (size_t tried = 0;
         tried < max_matches && (early = nearest_unpaired(candidates, early + 1, 1)) < late;
         ++tried)
      count(candidates[early]);
  }

  std::optional<Proposal> best_proposal(uint32_t number) {
    const PacketStream& responses = streams_[number];
    const std::vector<const Step*> samples = samples_of(responses);
    for (size_t index = 0; index < samples.size(); ++index)
      count_matches(responses, *samples[index], static_cast<uint8_t>(index + 1));
    std::optional<Proposal> best;
    for (const uint32_t candidate : matched_) {
      Traits& requests = traits_[candidate];
      const size_t matches = std::exchange(requests.matches, 0);
      requests.latest_sample = 0;
      // Most adapters give both directions one UDP source port.
      const Score score{100 * matches / samples.size(),
                        requests.source_port == responses.source_port,
                        requests.last_psn == samples.back()->psn, matches};
      const bool is_tie = best && best->score == score;
      if (const Proposal proposal{score, candidate, number}; !best || *best < proposal)
        best = proposal;
      best->has_rival |= is_tie;
    }
    matched_.clear();
    return best;
  }

  // A proposal whose requests have been taken meanwhile is worked out again.
  void accept_proposals() {
    std::priority_queue<Proposal> proposals;
    const auto propose = [&](uint32_t responses) {
      if (const std::optional<Proposal> best = best_proposal(responses)) proposals.push(*best);
    };
    for (uint32_t number = 0; number < streams_.size(); ++number) {
      if (!streams_[number].carries_requests && streams_[number].opposite == nullptr)
        propose(number);
    }
    while (!proposals.empty()) {
      const Proposal best = proposals.top();
      proposals.pop();
      if (std::exchange(traits_[best.requests].is_paired, true)) {
        propose(best.responses);
        continue;
      }
      guesses_ += best.has_rival ? 1 : 0;
      pair(streams_[best.requests], streams_[best.responses]);
    }
  }

  void pair_by_elimination(PacketStream& responses, const std::vector<PacketStream*>& unpaired) {
    if (unpaired.size() > max_streams_to_eliminate) return;
    PacketStream* only = nullptr;
    for (PacketStream* requests : unpaired) {
      if (!may_pair(*requests, responses) || !are_near(*requests, responses)) continue;
      if (std::exchange(only, requests) != nullptr) return;
    }
    if (only != nullptr) pair(*only, responses);
  }

  void pair(PacketStream& requests, PacketStream& responses) {
    assert(requests.opposite == nullptr && responses.opposite == nullptr);
    requests.opposite = &responses;
    responses.opposite = &requests;
    requests.source_qp = responses.destination.qp;
    responses.source_qp = requests.destination.qp;
    peers_[requests.destination] = responses.destination;
    peers_[responses.destination] = requests.destination;
  }

  // Unanswered requests may belong to a connection whose other direction was paired.
  void fill_in_source_qp(PacketStream& stream) const {
    const auto peer = peers_.find(stream.destination);
    if (!stream.source_qp && peer != peers_.end() && peer->second.party == stream.source) {
      stream.source_qp = peer->second.qp;
    }
  }

  std::deque<PacketStream>& streams_;
  std::unordered_map<uint64_t, std::vector<Candidate>> candidates_;
  std::vector<Traits> traits_;
  std::vector<uint32_t> matched_;
  std::map<QpAddress, QpAddress> peers_;
  size_t guesses_ = 0;
};

}  // namespace

size_t pair_streams(std::deque<PacketStream>& streams) { return Pairing(streams).run(); }

}  // namespace urnic::view
