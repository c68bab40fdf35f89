#include "zerocopy/transport/peer.hpp"

namespace urnic::zerocopy::detail {

PeerTable::PeerTable(const Job& job, const RankInfo& own, Mode forced)
    : forced_(forced),
      gone_{.info = std::make_shared<RankInfo>(), .failed = true, .reason = "the client has gone"} {
  fixed_.reserve(job.size());
  for (const RankInfo& info : *job.ranks) {
    fixed_.push_back({.info = {job.ranks, &info}, .forced = forced});
  }
  if (!job.is_client()) return;
  first_client_ = job.self;
  add_client(job.self, own);
}

Peer& PeerTable::client(Rank rank) {
  const auto found = clients_.find(rank);
  return found != clients_.end() ? found->second : gone_;
}

Peer& PeerTable::add_client(Rank rank, const RankInfo& info) {
  last_client_ = std::max(last_client_, rank);
  return clients_[rank] = {.info = std::make_shared<RankInfo>(info), .forced = forced_};
}

std::vector<Rank> PeerTable::present() const {
  std::vector<Rank> ranks;
  ranks.reserve(size());
  while (ranks.size() < fixed_.size()) ranks.push_back(static_cast<Rank>(ranks.size()));
  for (const auto& [rank, client] : clients_) ranks.push_back(rank);
  return ranks;
}

}  // namespace urnic::zerocopy::detail
