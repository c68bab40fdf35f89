#include "tools/view/analysis/pairing.hpp"

#include <algorithm>
#include <cassert>
#include <unordered_map>
#include <utility>

namespace urnic::view {
namespace {

using protocol::Role;

// This many responses at the start of a stream, and as many at its end, are sampled.
constexpr size_t samples_per_end = 8;
// A sample is matched with at most this many of the latest requests that have its PSN.
constexpr size_t max_matches = 256;
constexpr uint64_t nearby_psns = 4096;

struct Candidate {
  uint32_t order;
  Role answered_by;
  PacketStream* stream;
};

// Compared in order: the percentage of matches, the same UDP port, the same last PSN, the matches.
using Score = std::tuple<size_t, bool, bool, size_t>;

struct Proposal {
  Score score;
  PacketStream* requests;
  PacketStream* responses;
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
    for (PacketStream& stream : streams) {
      if (stream.carries_requests && is_reliable(stream.service)) index_requests(stream);
    }
    for (auto& [key, candidates] : candidates_)
      std::ranges::sort(candidates, {}, &Candidate::order);
  }

  size_t run() {
    for (PacketStream& stream : streams_)
      if (!stream.carries_requests) add_proposals(stream);
    accept_proposals();
    for (PacketStream& stream : streams_) {
      if (!stream.carries_requests && stream.opposite == nullptr) pair_by_elimination(stream);
    }
    for (PacketStream& stream : streams_) fill_in_source_qp(stream);
    return guesses_;
  }

 private:
  void index_requests(PacketStream& requests) {
    by_hosts_[{requests.source, requests.destination.party}].push_back(&requests);
    for (const Step& request : requests.packets) {
      const auto wanted =
          candidates_.find(key_of(requests.source, requests.destination.party, request.psn));
      if (wanted == candidates_.end()) continue;
      wanted->second.push_back({request.order, answer_to(request.opcode().operation), &requests});
    }
  }

  void add_proposals(PacketStream& responses) {
    struct Counts {
      size_t matches = 0;
      const Step* latest_sample = nullptr;
    };
    std::unordered_map<PacketStream*, Counts> match_counts;
    const std::vector<const Step*> samples = samples_of(responses);
    for (const Step* sample : samples) {
      const auto& candidates =
          candidates_[key_of(responses.destination.party, responses.source, sample->psn)];
      auto candidate = std::ranges::lower_bound(candidates, sample->order, {}, &Candidate::order);
      for (size_t matches = 0; candidate != candidates.begin() && matches < max_matches;
           ++matches) {
        --candidate;
        const bool fits = sample->is_nak() || candidate->answered_by == sample->opcode().role;
        if (!fits || !may_pair(*candidate->stream, responses)) continue;
        Counts& counts = match_counts[candidate->stream];
        if (std::exchange(counts.latest_sample, sample) != sample) ++counts.matches;
      }
    }
    for (const auto& [requests, counts] : match_counts) {
      // Most adapters give both directions one UDP source port.
      const Score score{100 * counts.matches / samples.size(),
                        requests->source_port == responses.source_port,
                        requests->packets.back().psn == samples.back()->psn, counts.matches};
      proposals_.push_back({score, requests, &responses});
    }
  }

  // The best score wins. Among equal scores, the earliest requests pair with the earliest
  // responses.
  void accept_proposals() {
    const auto turn = [](const Proposal& proposal) {
      return std::pair(proposal.responses->packets.front().order,
                       proposal.requests->packets.front().order);
    };
    std::sort(
        proposals_.begin(), proposals_.end(), [&](const Proposal& left, const Proposal& right) {
          return left.score != right.score ? left.score > right.score : turn(left) < turn(right);
        });
    for (auto best = proposals_.begin(); best != proposals_.end(); ++best) {
      if (best->requests->opposite != nullptr || best->responses->opposite != nullptr) continue;
      const auto rival = best + 1;
      if (rival != proposals_.end() && rival->responses == best->responses &&
          rival->score == best->score)
        ++guesses_;
      pair(*best->requests, *best->responses);
    }
  }

  void pair_by_elimination(PacketStream& responses) {
    PacketStream* only = nullptr;
    for (PacketStream* requests : by_hosts_[{responses.destination.party, responses.source}]) {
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
  std::map<std::pair<uint32_t, uint32_t>, std::vector<PacketStream*>> by_hosts_;
  std::map<QpAddress, QpAddress> peers_;
  std::vector<Proposal> proposals_;
  size_t guesses_ = 0;
};

}  // namespace

size_t pair_streams(std::deque<PacketStream>& streams) { return Pairing(streams).run(); }

}  // namespace urnic::view
