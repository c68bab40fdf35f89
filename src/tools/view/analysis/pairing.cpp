#include "tools/view/analysis/pairing.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace urnic::view {
namespace {

using protocol::Role;

// So many responses from each end of a stream vote.
constexpr size_t voters_per_end = 8;
// A response votes for the latest requests with its PSN, but for no more than these.
constexpr size_t max_votes = 256;
constexpr uint64_t nearby_psns = 4096;

struct Candidate {
  uint32_t order;
  Role answered_by;
  Stream* stream;
};

// By weight: the percentage of the votes, the same UDP port, the same last PSN, and the votes.
using Evidence = std::tuple<size_t, bool, bool, size_t>;

struct Proposal {
  Evidence evidence;
  Stream* requests;
  Stream* responses;
};

Role answer_to(Operation operation) {
  if (is_atomic(operation)) return Role::atomic_acknowledge;
  return awaits_response(operation) ? Role::read_response : Role::acknowledge;
}

uint64_t key_of(uint32_t requester, uint32_t responder, uint64_t psn) {
  return (uint64_t{requester} << 44) ^ (uint64_t{responder} << 24) ^ psn;
}

std::vector<const Step*> voters_of(const Stream& responses) {
  std::vector<const Step*> voters;
  const size_t count = responses.packets.size();
  for (size_t index = 0; index < count; ++index) {
    if (index == voters_per_end) index = std::max(index, count - voters_per_end);
    // A sequence NAK names a request that may not have been seen yet.
    const Step& response = responses.packets[index];
    if (!response.is_cnp() && !response.is_sequence_nak()) voters.push_back(&response);
  }
  return voters;
}

bool may_pair(const Stream& requests, const Stream& responses) {
  return requests.opposite == nullptr && is_reliable(requests.service) &&
         requests.source_qp.value_or(responses.destination.qp) == responses.destination.qp &&
         responses.source_qp.value_or(requests.destination.qp) == requests.destination.qp;
}

bool are_near(const Stream& requests, const Stream& responses) {
  const uint64_t first = protocol::Psn(requests.packets.front().psn).widened();
  const Step& response = responses.packets.front();
  const uint64_t psn = protocol::Psn(response.psn).near(first);
  return response.is_cnp() ||
         (psn + nearby_psns > first && psn < first + requests.packets.size() + nearby_psns);
}

class Pairing {
 public:
  explicit Pairing(std::deque<Stream>& streams) : streams_(streams) {
    for (const Stream& stream : streams) {
      if (stream.carries_requests) continue;
      for (const Step* voter : voters_of(stream)) {
        candidates_[key_of(stream.destination.party, stream.source, voter->psn)];
      }
    }
    for (Stream& stream : streams) {
      if (stream.carries_requests && is_reliable(stream.service)) enter(stream);
    }
    for (auto& [key, candidates] : candidates_)
      std::ranges::sort(candidates, {}, &Candidate::order);
  }

  size_t run() {
    for (Stream& stream : streams_) {
      if (!stream.carries_requests) add_proposals(stream);
    }
    accept_proposals();
    for (Stream& stream : streams_) {
      if (!stream.carries_requests && stream.opposite == nullptr) pair_by_elimination(stream);
    }
    for (Stream& stream : streams_) recall_peer(stream);
    return guesses_;
  }

 private:
  void enter(Stream& requests) {
    by_hosts_[{requests.source, requests.destination.party}].push_back(&requests);
    for (const Step& request : requests.packets) {
      const auto wanted =
          candidates_.find(key_of(requests.source, requests.destination.party, request.psn));
      if (wanted == candidates_.end()) continue;
      wanted->second.push_back({request.order, answer_to(request.opcode().operation), &requests});
    }
  }

  void add_proposals(Stream& responses) {
    struct Tally {
      size_t votes = 0;
      const Step* latest_voter = nullptr;
    };
    std::unordered_map<Stream*, Tally> tallies;
    const std::vector<const Step*> voters = voters_of(responses);
    for (const Step* voter : voters) {
      const auto& candidates =
          candidates_[key_of(responses.destination.party, responses.source, voter->psn)];
      auto candidate = std::ranges::lower_bound(candidates, voter->order, {}, &Candidate::order);
      for (size_t votes = 0; candidate != candidates.begin() && votes < max_votes; ++votes) {
        --candidate;
        const bool fits = voter->is_nak() || candidate->answered_by == voter->opcode().role;
        if (!fits || !may_pair(*candidate->stream, responses)) continue;
        Tally& tally = tallies[candidate->stream];
        if (std::exchange(tally.latest_voter, voter) != voter) ++tally.votes;
      }
    }
    for (const auto& [requests, tally] : tallies) {
      // Most adapters give both directions one UDP source port.
      const Evidence evidence{100 * tally.votes / voters.size(),
                              requests->source_port == responses.source_port,
                              requests->packets.back().psn == voters.back()->psn, tally.votes};
      proposals_.push_back({evidence, requests, &responses});
    }
  }

  // The best evidence goes first. Among equals, who asked first is answered first.
  void accept_proposals() {
    const auto turn = [](const Proposal& proposal) {
      return std::pair(proposal.responses->packets.front().order,
                       proposal.requests->packets.front().order);
    };
    std::sort(proposals_.begin(), proposals_.end(),
              [&](const Proposal& left, const Proposal& right) {
                return left.evidence != right.evidence ? left.evidence > right.evidence
                                                       : turn(left) < turn(right);
              });
    for (auto best = proposals_.begin(); best != proposals_.end(); ++best) {
      if (best->requests->opposite != nullptr || best->responses->opposite != nullptr) continue;
      const auto rival = best + 1;
      if (rival != proposals_.end() && rival->responses == best->responses &&
          rival->evidence == best->evidence)
        ++guesses_;
      pair(*best->requests, *best->responses);
    }
  }

  void pair_by_elimination(Stream& responses) {
    Stream* only = nullptr;
    for (Stream* requests : by_hosts_[{responses.destination.party, responses.source}]) {
      if (!may_pair(*requests, responses) || !are_near(*requests, responses)) continue;
      if (std::exchange(only, requests) != nullptr) return;
    }
    if (only != nullptr) pair(*only, responses);
  }

  void pair(Stream& requests, Stream& responses) {
    requests.opposite = &responses;
    responses.opposite = &requests;
    requests.source_qp = responses.destination.qp;
    responses.source_qp = requests.destination.qp;
    peers_[requests.destination] = responses.destination;
    peers_[responses.destination] = requests.destination;
  }

  // Requests that got no answer may be of a connection whose other direction did.
  void recall_peer(Stream& stream) const {
    const auto peer = peers_.find(stream.destination);
    if (!stream.source_qp && peer != peers_.end() && peer->second.party == stream.source) {
      stream.source_qp = peer->second.qp;
    }
  }

  std::deque<Stream>& streams_;
  std::unordered_map<uint64_t, std::vector<Candidate>> candidates_;
  std::map<std::pair<uint32_t, uint32_t>, std::vector<Stream*>> by_hosts_;
  std::map<QpAt, QpAt> peers_;
  std::vector<Proposal> proposals_;
  size_t guesses_ = 0;
};

}  // namespace

size_t pair_streams(std::deque<Stream>& streams) { return Pairing(streams).run(); }

}  // namespace urnic::view
